// A page changes by itself, and a click must still make the move that the person aimed at.

// One that makes a move, or opens the dialog of one.
const MOVE_BUTTON = "form[method=post] button:not([type=button]), main button[popovertarget]";
// Longer than it takes to notice that something has moved, and to hold back a click.
const DISARMED_MS = 800;
const NOTICEABLE_PX = 4;
const MOST_NUDGES = 20;

const root = document.documentElement;
const rearming = new WeakMap();
let pointer = null;
let lastClicked = null;
// Room above the content, for when what is above a question shrinks and the page cannot scroll further up.
let slack = 0;

function underPointer() {
  return pointer && document.elementFromPoint(pointer.x, pointer.y);
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

// What should stay where it is, in order of preference.
function anchors() {
  const around = (element) => [MOVE_BUTTON, ".reply", ".question", "[data-steady]"].map((kind) => element?.closest(kind));
  const questions = document.querySelectorAll(".question[data-answer]");
  return [...around(underPointer()), ...around(document.activeElement), ...questions].filter((each) => each && isInView(each));
}

function moveContentUp(pixels) {
  if (Math.abs(pixels) < 1) return;
  const offset = scrollY - slack + pixels;
  // Slack that is already there is used up first, and never traded for a jump.
  slack = Math.max(-offset, pixels > 0 ? slack - pixels : slack, 0);
  root.style.setProperty("--slack", `${slack}px`);
  root.style.minHeight = `${offset + slack + root.clientHeight}px`;
  scrollTo(scrollX, offset + slack);
}

function clearThePointer(aimedAt) {
  for (let nudges = 0; nudges < MOST_NUDGES; nudges++) {
    const button = underPointer()?.closest(MOVE_BUTTON);
    if (!button || button === aimedAt || button.closest("[popover]")) return;
    moveContentUp(button.getBoundingClientRect().top - pointer.y - 2);
  }
}

function disarm(button) {
  button.ariaDisabled = "true";
  clearTimeout(rearming.get(button));
  rearming.set(button, setTimeout(() => (button.ariaDisabled = null), DISARMED_MS));
}

function places(elements) {
  return new Map([...elements].map((element) => [element, element.getBoundingClientRect()]));
}

// Every change that the person did not ask for goes through here.
export function keepingSteady(change) {
  const aimedAt = underPointer()?.closest(MOVE_BUTTON);
  const anchored = places(anchors());
  const buttons = places(document.querySelectorAll(MOVE_BUTTON));
  change();
  const anchor = [...anchored.keys()].find((each) => each.checkVisibility());
  if (anchor) moveContentUp(anchor.getBoundingClientRect().top - anchored.get(anchor).top);
  clearThePointer(aimedAt);
  // A finger, or a pointer that is still on its way, aims at where things were.
  for (const [button, now] of places(document.querySelectorAll(MOVE_BUTTON))) {
    const before = buttons.get(button);
    if (!before || Math.hypot(now.x - before.x, now.y - before.y) > NOTICEABLE_PX) disarm(button);
  }
}

// `onClick` is told whether each click on a move's button was ignored.
export function watchThePointer(onClick) {
  for (const kind of ["pointerover", "pointermove"]) {
    document.addEventListener(kind, (event) => {
      pointer = event.pointerType === "touch" ? null : { x: event.clientX, y: event.clientY };
    });
  }
  root.addEventListener("pointerleave", () => (pointer = null));
  document.addEventListener("click", (event) => {
    const button = event.target.closest(MOVE_BUTTON);
    const isSameButton = button === lastClicked;
    lastClicked = button;
    if (!button) return;
    // `detail` counts clicks, and is 0 for a key. The second half of a double click is never a move of its own.
    const isIgnored = event.detail > 1 || Boolean(event.detail && button.ariaDisabled);
    if (isIgnored) event.preventDefault();
    // What came of the first half has been said.
    if (event.detail < 2 || !isSameButton) onClick(isIgnored);
  });
}
