// A question that has been answered stays where it is, and says who decided what.

const TONES = { approve: "good", complete: "good", budget: "good", reject: "bad" };

async function answerTo(question) {
  const response = await fetch(question.dataset.answer).catch(() => null);
  if (response?.status === 404) return { text: "Its run is no longer in the store." };
  return response?.ok ? response.json().catch(() => null) : null;
}

// Each question that the newer copy of the page lacks, with its answer. One that has only moved to a later page has none.
// One whose own move is under way is left for the refresh that follows it, or its note would seem not to have been sent.
export async function answersMissingFrom(fresh) {
  const missing = [...document.querySelectorAll("[data-answer]:not(:has([aria-busy]))")].filter((question) => !fresh.getElementById(question.id));
  const found = await Promise.all(missing.map(async (question) => [question, await answerTo(question)]));
  return found.filter(([, answer]) => answer);
}

function element(name, properties) {
  return Object.assign(document.createElement(name), properties);
}

export function showAnswer(question, answer) {
  const reply = question.querySelector(".reply");
  const hadFocus = question.contains(document.activeElement) && document.activeElement.matches("button, input");
  // It never shrinks, so that nothing below it moves up.
  reply.style.minHeight = `${reply.getBoundingClientRect().height}px`;

  const outcome = element("div", { className: `note text outcome ${TONES[answer.move] ?? "warning"}`, role: "status", tabIndex: -1 });
  outcome.textContent = answer.text;
  const note = reply.querySelector("textarea");
  // It is never taken out and put back, which would cost it the focus.
  const keepsNote = note && (note.value || note === document.activeElement);
  for (const part of [...reply.children]) if (!keepsNote || part !== note) part.remove();
  if (keepsNote) {
    note.ariaLabel = "Not sent";
    note.placeholder = "";
    if (note.value) outcome.append(element("span", { className: "dim", textContent: " · What you wrote was not sent." }));
  }
  reply.append(outcome);
  if (hadFocus) outcome.focus({ preventScroll: true });

  Object.assign(question.querySelector("header .state"), { className: "state plain", textContent: answer.by ? "decided" : "closed" });
  question.classList.add("decided");
  question.removeAttribute("id");
  delete question.dataset.answer;
}
