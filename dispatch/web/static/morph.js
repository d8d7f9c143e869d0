// Makes the page look like a newer copy of itself by changing only what differs, so that focus, scroll
// positions, selections, open dialogs and half-written notes survive.

function isAlike(present, wanted) {
  return present.nodeName === wanted.nodeName && idOf(present) === idOf(wanted);
}

function idOf(node) {
  return node.getAttribute?.("id") ?? "";
}

function morphAttributes(present, wanted) {
  // The reader opens details and sends forms, and the server's copy knows of neither.
  const isSetInBrowser = (name) => name === "open" || name === "aria-busy";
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
    morphChildren(present, wanted);
  }
}
