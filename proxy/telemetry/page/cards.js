// The cards for conversations, upstreams and what was learned.
const FEW_PLACES = 12;
const REACH = {
  model: "in every conversation with this model",
  options: "in this model's requests with the same options",
  key: "in every conversation with this model and API key",
  conversation: "in this conversation",
  "next refusal": "only if this conversation is refused again",
};
const clock = (time) => new Date(time * 1000).toLocaleTimeString();
const withCode = (text) => text.split("`").map((piece, place) => (place % 2 ? make("code", "", piece) : piece));
const baseUrl = (upstream) => location.origin + location.pathname.replace(/\/_chatmend\/$/, "") + upstream.path;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const placeNoun = (card) => (card.api === "responses" ? "Item" : "Message");
const hasTrouble = (card) => card.state === "trouble" || card.state === "quiet";
const switchOf = ({ rule, is_on }) => (is_on ? rule : `${rule} off`);
const theirs = (name) => make("bdi", "", name);  // a client's own word, which may run from right to left

function conversationCard(card, status) {
  const observing = status.upstreams.find((upstream) => upstream.name === card.upstream).mode === "observe";
  const about = [
    card.conversation ? `conversation ${card.conversation}` : "no conversation was read",
    card.is_side && "a side request, such as one for a title",
    card.api && `${card.api} API`,
    status.upstreams.length > 1 && card.upstream,
    `last request ${clock(card.time)}`,
  ];
  const lines = [
    ...(card.history?.repairs ?? []).map((each) => repairLine(each, status.rules[each.rule], card)),
    ...card.mended.map(({ rule, defect }) => make("li", "", `The reply was mended: ${defect} `, make("code", "soft", rule))),
  ];
  const earlier = [
    card.trouble?.is_over && trouble(card.trouble, card),
    card.earlier_damage && make("p", "soft", `Earlier, at ${clock(card.earlier_damage.time)}: ${card.earlier_damage.words}`),
  ].filter(Boolean);
  return keyed(`conversation ${card.id}`, make("article", `card conversation ${card.state}`,
    make("div", "row", headline(card, observing), make("strong", "", theirs(card.model)),
      make("span", "soft", about.filter(Boolean).join(" · ")),
      hasTrouble(card) && having({ "data-path": `cards/${card.id}` }, make("button", "dismiss", "Dismiss"))),
    hasTrouble(card) && keyed("trouble", trouble(card.trouble, card)),
    lines.length > 0 && keyed("repairs", make("ul", "repairs", ...lines)),
    card.history?.left_out_characters > 0 && keyed("left out", make("p", "left-out",
      `${counted(card.history.left_out_characters, "character")} did not reach the model. Compacting the conversation in the agent ends this.`)),
    card.cured_by && keyed("cures", cureLine(card)),
    card.history && strip(card, status.rules),
    card.in_force.length > 0 && keyed("in force", make("ul", "in-force", ...card.in_force.map((each) => inForce(each, card)))),
    earlier.length > 0 && keyed("earlier", make("div", "earlier", ...earlier))));
}

function headline(card, observing) {
  const hasDamage = card.history?.repairs.some((each) => !each.harmless);
  if (card.state === "quiet") return make("h3", "", "No request since");
  if (card.state === "trouble" && card.is_waiting) return make("h3", "", "Trying again");
  if (card.state === "trouble") return make("h3", "bad", "Needs attention");
  if (card.is_abandoned) return make("h3", "", "Given up by the agent");
  if (card.trouble) return make("h3", "good", "Working again");
  if (observing && card.history) return make("h3", hasDamage ? "bad" : "", "Observed, and sent unchanged");
  if (hasDamage || card.mended.length > 0) return make("h3", "good", "Repaired");
  return make("h3", "good", card.history ? "Adapted to the provider" : "Healthy");
}

function trouble({ what, advice, status, model, request_id, time, count, is_over }, card) {
  const facts = [status && `status ${status}`, clock(time), count > 1 && `${count} times in a row`].filter(Boolean);
  const opening = model && model !== card.model ? ["Earlier, with ", theirs(model), ": "] : ["Earlier: "];
  return make("div", "incident",
    make("p", is_over ? "soft" : "", ...(is_over ? opening : []), ...withCode(what)),
    !is_over && make("p", "", make("strong", "", "Next step: "), ...withCode(advice)),
    make("p", "soft", `${facts.join(" · ")} · request id `, make("code", "", theirs(request_id))));
}

function repairLine(repair, rule, card) {
  const spans = repair.places.map(([first, last]) => (first === last ? first : `${first}–${last}`));
  const isOne = spans.length === 1 && typeof spans[0] === "number" && !repair.has_earlier_places;
  const places = `${placeNoun(card)}${isOne ? "" : "s"} ${spans.join(", ")}${repair.has_earlier_places ? " and others" : ""}. `;
  const isForgotten = card.forgotten.includes(repair.rule);
  const tools = repair.functions.flatMap((name, place) => [place ? ", " : "Tool: ", theirs(name)]);
  return keyed(repair.words.replace(/^\S+/, repair.rule), make("li", "", `${repair.words}. `,
    make("span", "soft",
      spans.length > 0 && spans.length <= FEW_PLACES && places,
      ...tools, tools.length > 0 && ". ",
      isForgotten ? "This cure has been forgotten since. " :
        rule.lossy ? "Lossy: it can leave out something that the agent sent. " : repair.harmless && "Harmless. ",
      make("code", "", repair.rule)),
    spans.length > FEW_PLACES && make("details", "soft", make("summary", "", "Where"), places)));
}

function cureLine({ cures, cured_by }) {
  const change = cures.length > 0 ? make("code", "", cures.join(", ")) : "fewer repairs";
  return cured_by === "guess"
    ? make("p", "cures soft", "The upstream refused it for no known reason, and took it after a guess: ", change,
      ". That may have been chance.")
    : make("p", "cures soft", "The upstream refused it at first, and took it with ", change, ".");
}

function inForce({ rule, is_on, reach, is_guess, loss }, card) {
  return keyed(`${rule} ${reach}`, make("li", "",
    is_guess ? "A guess, " : "A cure, ", make("code", "", switchOf({ rule, is_on })), `, applies ${REACH[reach]}. `,
    loss ? `What it loses: ${loss}. ` : "It loses nothing. ",
    forgetButton(`cards/${card.id}/${rule}`, rule)));
}

function forgetButton(path, what) {
  return having({ "data-path": path, "aria-label": visible(`Forget ${what}`) }, make("button", "forget", "Forget"));
}

function upstreamCard(upstream) {
  const mode = upstream.mode === "observe" ? " · only observing: nothing is changed"
    : upstream.mends_replies ? " · replies are mended" : " · replies are not mended";
  return keyed(`upstream ${upstream.name}`, make("div", "card",
    make("div", "row", make("strong", "", upstream.name), make("code", "", `${baseUrl(upstream)} → ${upstream.url}`),
      make("span", "soft", `profile ${upstream.profile}${mode}`)),
    upstream.advice && make("p", "", ...withCode(upstream.advice))));
}

function learnedCard({ upstream, api, model, rules, keys, conversations, guesses }, facts) {
  const loss = (rule) => (facts[rule]?.loss && rules[rule] !== false ? ` What it loses: ${facts[rule].loss}.` : "");
  const shared = Object.entries(rules).map(([rule, value]) =>
    [value === true ? rule : `${rule} ${value === false ? "off" : JSON.stringify(value)}`,
      keys[rule] ? `for ${counted(keys[rule], "API key")}` : "shared among conversations", loss(rule)]);
  const own = Object.entries(conversations).map(([rule, count]) =>
    [rule, `in ${counted(count, "conversation")}${guesses[rule] ? `, as a guess in ${guesses[rule]}` : ""}`, loss(rule)]);
  return keyed(`learned ${upstream} ${api} ${model}`, make("div", "card",
    make("div", "row", make("strong", "", theirs(model || "Requests without a model")),
      make("span", "soft", `${api} API · ${upstream}`),
      forgetButton(`learned?model=${encodeURIComponent(model)}`, `all for ${model}`)),
    make("ul", "", ...[...shared, ...own].map(([rule, where, lost]) =>
      make("li", "", make("code", "", rule), " ", make("span", "soft", `${where}.`), lost)))));
}
