// An element with data-keys="g r" is activated by those keys; j and k step through those with data-item.

let prefix = "";

function step(direction) {
  const items = [...document.querySelectorAll("[data-item]")].filter((item) => item.offsetParent);
  const side = direction > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const ahead = items.filter((item) => document.activeElement.compareDocumentPosition(item) & side);
  ahead.at(direction > 0 ? 0 : -1)?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const keys = prefix + event.key;
  prefix = keys === "g" ? "g " : "";
  if (keys === "j" || keys === "k") return step(keys === "j" ? 1 : -1);
  const target = [...document.querySelectorAll("[data-keys]")].find((each) => each.dataset.keys === keys);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.focus();
  else target.click();
}

export function listenForKeys() {
  document.addEventListener("keydown", onKey);
}
