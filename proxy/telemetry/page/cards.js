// The cards for conversations and upstreams.

const ROLES = { s: "system", u: "user", a: "assistant", t: "tool result" };
const clock = (time) => new Date(time * 1000).toLocaleTimeString();
const withCode = (text) => text.split("`").map((piece, place) => (place % 2 ? make("code", "", piece) : piece));
const baseUrl = (upstream) => location.origin + location.pathname.replace(/\/_chatmend\/$/, "") + upstream.path;

function conversationCard(card, status) {
  const observing = status.upstreams.find((upstream) => upstream.name === card.upstream).mode === "observe";
  const about = [
    card.conversation ? `conversation ${card.conversation}` : "no conversation was read",
    card.api && `${card.api} API`,
    status.upstreams.length > 1 && card.upstream,
    `last seen ${clock(card.time)}`,
  ];
  const cures = card.cures.length > 0 && make("p", "cures soft",
    "The upstream refused it at first, and took it with ", make("code", "", card.cures.join(", ")), ".");
  return keyed(`conversation ${card.upstream} ${card.conversation && card.api} ${card.conversation}`, make("article", `card conversation ${card.state}`,
    make("div", "row", headline(card, observing), make("strong", "", card.model),
      make("span", "soft", about.filter(Boolean).join(" · "))),
    card.trouble && trouble(card.trouble),
    card.history && make("ul", "", ...card.history.repairs.map((each) => repairLine(each, status.rules[each.rule], card))),
    cures,
    card.history && strip(card.history.turns)));
}

function headline(card, observing) {
  if (card.state === "trouble") return make("h3", "bad", "Needs attention");
  if (card.trouble) return make("h3", "good", "Working again");
  if (observing) return make("h3", card.state === "damaged" ? "bad" : "", "Observed, and sent unchanged");
  return make("h3", "good", card.state === "damaged" ? "Repaired" : "Adapted to the provider");
}

function trouble({ what, advice, status, request_id, time, count, is_over }) {
  const facts = [status && `status ${status}`, clock(time), count > 1 && `${count} times in a row`].filter(Boolean);
  return make("div", "incident",
    make("p", is_over ? "soft" : "", is_over && "Earlier: ", ...withCode(what)),
    !is_over && make("p", "", make("strong", "", "Next step: "), ...withCode(advice)),
    make("p", "soft", `${facts.join(" · ")} · request id `, make("code", "", request_id)));
}

function repairLine(repair, rule, card) {
  const spans = repair.places.map(([first, last]) => (first === last ? first : `${first}–${last}`));
  const isOne = spans.length === 1 && typeof spans[0] === "number" && !repair.has_earlier_places;
  const noun = (card.api === "responses" ? "Item" : "Message") + (isOne ? "" : "s");
  const details = [
    spans.length > 0 && `${noun} ${spans.join(", ")}${repair.has_earlier_places ? " and others" : ""}.`,
    repair.functions.length > 0 && `Tool: ${repair.functions.join(", ")}.`,
    rule.lossy && "Lossy: it can leave out something that the agent sent.",
    repair.harmless && "Harmless.",
  ];
  return make("li", "", `${repair.words}. `,
    make("span", "soft", details.filter(Boolean).join(" "), " ", make("code", "", repair.rule)));
}

function strip(turns) {
  const cells = [];
  let next = 0;
  for (const { index, role, repairs = [], damaged_before } of turns) {
    if (index > next) {
      const damaged = damaged_before ? `, ${damaged_before.toLocaleString("en")} of them damaged` : "";
      cells.push(make("span", damaged ? "gap bad" : "gap soft", `${(index - next).toLocaleString("en")} more${damaged}`));
    }
    const state = repairs.some((repair) => repair.corruption) ? "damaged" : repairs.length ? "adapted" : "";
    const cell = make("span", `turn ${state}`, make("span", "", role), make("small", "", index));
    cell.title = [`${index}: ${ROLES[role] ?? "other"}`, ...new Set(repairs.map((repair) => repair.rule))].join(", ");
    cells.push(cell);
    next = index + 1;
  }
  const node = make("div", "strip", ...cells);
  node.ariaHidden = true;  // the lines above say the same in words
  return node;
}

function upstreamCard(upstream) {
  const learned = Object.entries(upstream.learned).map(([model, switches]) => {
    const rules = Object.entries(switches).map(([rule, value]) =>
      value === true ? rule : `${rule} ${value === false ? "off" : JSON.stringify(value)}`);
    return make("p", "soft", `Learned for ${model || "requests without a model"}: `, make("code", "", rules.join(", ")));
  });
  const mode = upstream.mode === "observe" ? " · only observing: nothing is changed" : "";
  return keyed(`upstream ${upstream.name}`, make("div", "card",
    make("div", "row", make("strong", "", upstream.name), make("code", "", `${baseUrl(upstream)} → ${upstream.url}`),
      make("span", "soft", `profile ${upstream.profile}${mode}`)),
    upstream.advice && make("p", "", upstream.advice),
    ...learned));
}
