"use strict";
// Updating the page under a reader, without clearing their selection or moving what they look at.

// Clients choose model and function names, so all data goes in as text nodes.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

// Gives `parent` these children. One that holds the selection waits as it is, and the others move around it.
function patch(parent, wanted) {
  const keyOf = (node, place) => node.dataset?.key ?? place;
  const old = new Map([...parent.childNodes].map((node, place) => [keyOf(node, place), node]));
  const nodes = wanted.map((node, place) => {
    const twin = old.get(keyOf(node, place));
    return twin && (isSelected(twin) || twin.isEqualNode(node)) ? twin : node;
  });
  for (const node of old.values()) if (!nodes.includes(node) && !isSelected(node)) node.remove();
  let previous = null;
  for (const node of nodes) {
    const following = previous ? previous.nextSibling : parent.firstChild;
    if (node !== following && !(node.isConnected && isSelected(node))) parent.insertBefore(node, following);
    previous = node;
  }
}

// The page follows the selection, or else most of what is in view: one card may leave for another place.
// At the very top, with nothing selected, the reader wants to see what is new.
function keepingPlace(update) {
  const parts = () => [...document.querySelectorAll("h2, [data-key]")];
  const nameOf = (part) => part.dataset.key ?? part;
  const inView = parts().filter((part) => {
    const box = part.getBoundingClientRect();
    return box.bottom > 0 && box.top < innerHeight;
  });
  const selected = inView.filter(isSelected);
  const anchors = selected.length ? selected : scrollY > 0 ? inView : [];
  const tops = new Map(anchors.map((part) => [nameOf(part), part.getBoundingClientRect().top]));
  update();
  const shifts = parts().filter((part) => tops.has(nameOf(part)))
    .map((part) => part.getBoundingClientRect().top - tops.get(nameOf(part)));
  if (shifts.length) scrollBy(0, shifts.sort((a, b) => a - b)[shifts.length >> 1]);
}
