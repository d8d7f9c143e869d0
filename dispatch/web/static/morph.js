// Makes the page look like a newer copy of itself by changing only what differs, so that focus, scroll
// positions, selections, open dialogs and half-written notes survive.

// A form or a button never turns into that of another move, which would inherit the focus.
const MOVE_ATTRIBUTES = ["action", "formaction", "name", "value", "popovertarget"];
// The reader opens details and sends forms, and steady.js disarms buttons. The server's copy knows of none of that.
const SET_IN_BROWSER = ["open", "aria-busy", "aria-disabled"];

function isAlike(present, wanted) {
  if (present.nodeName !== wanted.nodeName || idOf(present) !== idOf(wanted)) return false;
  if (!present.matches?.("form, button")) return true;
  return MOVE_ATTRIBUTES.every((name) => present.getAttribute(name) === wanted.getAttribute(name));
}

function idOf(node) {
  return node.getAttribute?.("id") ?? "";
}

function morphAttributes(present, wanted) {
  const isSetInBrowser = (name) => SET_IN_BROWSER.includes(name);
  for (const { name } of [...present.attributes]) {
    if (!wanted.hasAttribute(name) && !isSetInBrowser(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value && !isSetInBrowser(name)) present.setAttribute(name, value);
  }
}

function morphChildren(present, wanted) {
  const wantedIds = new Set([...wanted.children].map(idOf));
  const byId = new Map([...present.children].map((child) => [idOf(child), child]));
  // What has gone is removed first: moving an element past it would cost that element its focus.
  for (const [id, child] of byId) if (id && !wantedIds.has(id)) child.remove();
  let next = present.firstChild;
  for (const child of [...wanted.childNodes]) {
    const twin = idOf(child) ? byId.get(idOf(child)) : next;
    if (!twin || !isAlike(twin, child)) {
      present.insertBefore(child, next);
      continue;
    }
    while (next && next !== twin && !idOf(next)) next = removeAndGoOn(next);
    if (next === twin) next = next.nextSibling;
    else present.insertBefore(twin, next);
    morph(twin, child);
  }
  while (next) next = removeAndGoOn(next);
}

// For a list in which nothing may leave or move: what is new goes to its end.
function appendChildren(present, wanted) {
  const byId = new Map([...present.children].map((child) => [idOf(child), child]));
  for (const child of [...wanted.children]) {
    if (byId.has(child.id)) morph(byId.get(child.id), child);
    else present.append(child);
  }
}

function removeAndGoOn(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}

export function morph(present, wanted) {
  if (present.nodeType !== Node.ELEMENT_NODE) {
    if (present.data !== wanted.data) present.data = wanted.data;
  } else if (!present.hasAttribute("data-keep") && !present.isEqualNode(wanted)) {
    morphAttributes(present, wanted);
    if (present.hasAttribute("data-append-only")) appendChildren(present, wanted);
    else morphChildren(present, wanted);
  }
}
