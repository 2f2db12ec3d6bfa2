"use strict";
// Updating the page under a reader, without clearing their selection or moving what they look at.

// Clients choose model and function names, so all data goes in as text nodes.
function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0).map(visible));
  return node;
}

// A control character would be unseen, and one that sets the direction would reverse our own words behind it.
function visible(child) {
  const spelt = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return typeof child === "string" ? child.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, spelt) : child;
}

function having(attributes, node) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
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

// Gives `parent` these children. Those that it has are changed in place, so that a selection or the focus stays.
function patch(parent, wanted) {
  const keyOf = (node, place) => node.dataset?.key ?? place;
  const old = new Map([...parent.childNodes].map((node, place) => [keyOf(node, place), node]));
  const nodes = wanted.map((node, place) => changedTo(node, old.get(keyOf(node, place))));
  const staying = new Set(nodes);
  for (const node of old.values()) if (!staying.has(node)) node.remove();
  let previous = null;
  for (const node of nodes) {
    const following = previous ? previous.nextSibling : parent.firstChild;
    // Moving a node would end both, so the others move around it.
    const isHeld = () => node.isConnected && (isSelected(node) || node.contains(document.activeElement));
    if (node !== following && !isHeld()) parent.insertBefore(node, following);
    previous = node;
  }
}

function changedTo(node, twin) {
  if (twin?.nodeName !== node.nodeName) return node;
  if (twin.isEqualNode(node)) return twin;
  if (node.nodeType === Node.TEXT_NODE) return node;
  for (const { name } of [...twin.attributes]) if (name !== "open" && !node.hasAttribute(name)) twin.removeAttribute(name);
  for (const { name, value } of node.attributes) twin.setAttribute(name, value);
  patch(twin, [...node.childNodes]);
  return twin;
}

// The page follows the selection or a chosen cell, or else most of what is in view: one card may leave for another place.
// At the very top, with nothing selected, the reader wants to see what is new.
function keepingPlace(update) {
  const parts = () => [...document.querySelectorAll("h2, .card[data-key], tr[data-key], [aria-pressed=true]")];
  const nameOf = (part) => (part.dataset.card ?? "") + (part.dataset.key ?? part.textContent);
  const inView = parts().filter((part) => {
    const box = part.getBoundingClientRect();
    return box.bottom > 0 && box.top < innerHeight;
  });
  const selected = inView.filter((part) => isSelected(part) || part.ariaPressed);
  const anchors = selected.length ? selected : scrollY > 0 ? inView : [];
  const tops = new Map(anchors.map((part) => [nameOf(part), part.getBoundingClientRect().top]));
  update();
  const shifts = parts().filter((part) => tops.has(nameOf(part)))
    .map((part) => part.getBoundingClientRect().top - tops.get(nameOf(part)));
  if (shifts.length) scrollBy(0, shifts.sort((a, b) => a - b)[shifts.length >> 1]);
}
