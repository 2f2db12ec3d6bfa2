// A history as a row of cells. One that was repaired is a button, which tells its rules in the line below.
const ROLES = { s: "system", u: "user", a: "assistant", t: "tool result" };
const chosenCells = new Map();  // a message's index, by the card's id

function strip(card, rules) {
  const { turns } = card.history;
  const repaired = turns.filter((turn) => turn.repairs);
  const chosen = repaired.find((turn) => turn.index === chosenCells.get(card.id));
  const about = (turn) => `${placeNoun(card)} ${turn.index}, ${ROLES[turn.role] ?? "other"}: ` +
    turn.repairs.map(({ rule }) => `${rules[rule].defect.replaceAll("`", "")} (${rule})`).join(" ");
  const cells = [];
  let next = 0;
  for (const turn of turns) {
    const { index, role, repairs, damaged_before } = turn;
    if (index > next) {
      const damaged = damaged_before ? `, ${damaged_before.toLocaleString("en")} of them damaged` : "";
      const words = `${(index - next).toLocaleString("en")} more${damaged}`;
      cells.push(keyed(`gap ${index}`, make("span", damaged ? "gap bad" : "gap soft", words)));
    }
    const state = !repairs ? "" : repairs.some((repair) => repair.corruption) ? "damaged" : "adapted";
    const cell = make(repairs ? "button" : "span", `turn ${state}`, make("span", "", role), make("small", "", index));
    // A strip is one stop for the Tab key, however many cells it has.
    const attributes = !repairs ? { "aria-hidden": true } : {
      "aria-label": about(turn), "aria-pressed": turn === chosen, title: about(turn),
      tabindex: turn === (chosen ?? repaired[0]) ? 0 : -1, "data-card": card.id, "data-index": index,
    };
    cells.push(keyed(`cell ${index}`, having(attributes, cell)));
    next = index + 1;
  }
  const label = { role: "toolbar", "aria-label": "Repaired messages. The arrow keys move between them." };
  return keyed("strip", make("div", "",
    having(label, make("div", "strip", ...cells)), chosen && make("p", "chosen", about(chosen))));
}

function watchCells(redraw) {
  function choose({ target }) {
    const cell = target.closest?.("button.turn");
    if (!cell) return;
    chosenCells.set(Number(cell.dataset.card), Number(cell.dataset.index));
    redraw();
  }
  document.addEventListener("focusin", choose);
  document.addEventListener("click", choose);  // Safari gives a button no focus
  document.addEventListener("keydown", (event) => {
    if (!event.target.matches("button.turn")) return;
    const cells = [...event.target.parentNode.querySelectorAll("button")];
    const place = cells.indexOf(event.target);
    const next = cells[{ ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: cells.length - 1 }[event.key]];
    if (next) event.preventDefault();
    next?.focus();
  });
}
