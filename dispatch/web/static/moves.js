// Sends a form to the JSON API, and says what came of it.
import { refresh } from "./live.js";
import { keepingSteady } from "./steady.js";

const TOAST_MS = 5000;
const TOAST_MS_PER_CHARACTER = 50;
const CARRIED_OVER = "dispatch-warnings";

function toast(text, tone) {
  const note = Object.assign(document.createElement("p"), { className: `note ${tone}`, textContent: text });
  const remove = () => keepingSteady(() => note.remove());
  document.getElementById("toasts").append(note);
  note.addEventListener("click", remove);
  // Bad news stays until it is clicked or the next move is made.
  if (tone === "good") setTimeout(remove, TOAST_MS + TOAST_MS_PER_CHARACTER * text.length);
  else note.role = "alert";
  return note;
}

export function reportClick(wasIgnored) {
  document.getElementById("ignored-click")?.remove();
  if (!wasIgnored) return;
  toast("Nothing was done: that button had only just come or moved. If it is the one you meant, click it again.", "warning").id = "ignored-click";
}

function fieldsOf(form, button) {
  const fields = {};
  for (const field of form.querySelectorAll("input:not([type=file]), textarea")) {
    if (field.type === "checkbox") fields[field.name] = field.checked;
    else if (field.value) fields[field.name] = field.matches("[type=number], [data-number]") ? Number(field.value) : field.value;
  }
  if (button?.name) fields[button.name] = button.value ? Number(button.value) : true;
  return fields;
}

function base64Of(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(reader.result.split(",")[1] ?? ""),
      onerror: () => reject(new Error(`${blob.name} could not be read. If it has been saved since, choose it again.`)),
    });
    reader.readAsDataURL(blob);
  });
}

// Text that comes with a file is a note on it. Alone, it is the evidence.
async function withEvidence({ note = "", ...fields }, form) {
  const [file] = form.elements.file.files;
  const text = note.trim();
  const label = form.elements.note.ariaLabel;
  if (file) return { ...fields, note: text, file: { name: file.name, content: await base64Of(file) } };
  if (!text) throw new Error(`Write what was done in “${label}”, or choose a file.`);
  const typed = text.startsWith("{") ? text : JSON.stringify({ summary: text });
  return { ...fields, file: { name: label, content: await base64Of(new Blob([typed])) } };
}

// The form that starts a registered workflow. A control that is left empty gives the parameter's default.
async function parametersOf(form) {
  const controls = [];
  for (const { dataset, files, value } of form.querySelectorAll("[data-parameter]")) {
    if (!value) continue;
    const [file] = files ?? [];
    controls.push([dataset.parameter, file ? { name: file.name, content: await base64Of(file), encoding: "base64" } : value]);
  }
  return { form_id: form.dataset.formId, controls: Object.fromEntries(controls) };
}

function bodyOf(form, button) {
  if ("formId" in form.dataset) return parametersOf(form);
  return "evidence" in form.dataset ? withEvidence(fieldsOf(form, button), form) : fieldsOf(form, button);
}

async function post(form, button) {
  const fields = await bodyOf(form, button);
  const response = await fetch(button?.getAttribute("formaction") ?? form.action, {
    method: "POST",
    // With Dispatch-Form, messages name the page's controls.
    headers: { "Content-Type": "application/json", "Dispatch-Form": "1" },
    body: JSON.stringify(fields),
  }).catch(() => null);
  if (!response) throw new Error("The board did not answer. Once it is back, look whether the move was made.");
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error?.message ?? `The board answered ${response.status} ${response.statusText}.`);
  return answer;
}

export async function sendMove(form, button) {
  if (form.ariaBusy || form.closest(".decided")) return;
  form.ariaBusy = "true";
  document.getElementById("toasts").replaceChildren();
  try {
    const { message, warnings = [], run_id: run } = await post(form, button);
    if ("opensRun" in form.dataset) {
      sessionStorage.setItem(CARRIED_OVER, JSON.stringify(warnings));
      return location.assign(`/runs/${encodeURIComponent(run)}`);
    }
    form.reset();
    if (form.matches(":popover-open")) keepingSteady(() => form.hidePopover());
    if (message) toast(message, warnings.length ? "plain" : "good");
    for (const warning of warnings) toast(warning, "warning");
  } catch (error) {
    toast(error.message, "bad");
  }
  form.ariaBusy = null;
  refresh({ atOnce: true });
}

// Those of a move that led to this page.
export function showEarlierWarnings() {
  for (const warning of JSON.parse(sessionStorage.getItem(CARRIED_OVER) ?? "[]")) toast(warning, "warning");
  sessionStorage.removeItem(CARRIED_OVER);
}
