// Fetching the status, and drawing the page from it.

const TOKEN_ADVICE = {
  key: "Give it the client token as its API key.",
  header: "It keeps its API key, and must also send the client token in the header `x-chatmend-token`.",
};
const byId = (id) => document.getElementById(id);
const say = (id, text) => patch(byId(id), [document.createTextNode(text)]);

function connectionAdvice(upstream) {
  const url = baseUrl(upstream);
  const key = TOKEN_ADVICE[upstream.token] ?? "Its key and model stay as they are.";
  return make("p", "", "To connect an agent, set its ", make("code", "", "base_url"), " to ", make("code", "", url),
    ", or for Claude Code to ", make("code", "", url.replace(/\/v1$/, "")), ". ", ...withCode(key));
}

function ruleRow([name, rule]) {
  return keyed(`rule ${name}`, make("tr", "",
    make("td", "", make("code", "", name), " ", make("span", "soft", ...withCode(rule.defect))),
    make("td", "", rule.new), make("td", "", rule.repairs)));
}

function draw(status) {
  say("totals", status.totals);
  say("empty-title", status.totals ? "Nothing has needed repair yet" : "No request has arrived yet");
  patch(byId("mended"), status.mended_replies.map((line, place) => keyed(`mended ${place}`, make("p", "", line))));
  patch(byId("connect"), [connectionAdvice(status.upstreams.find((upstream) => upstream.path === "/v1"))]);
  patch(byId("conversations"), status.conversations.map((card) => conversationCard(card, status)));
  patch(byId("upstreams"), status.upstreams.map(upstreamCard));
  const used = Object.entries(status.rules).filter(([, rule]) => rule.repairs);
  patch(byId("rules"), used.map(ruleRow));
  byId("empty").hidden = status.conversations.length > 0;
  byId("busy").hidden = status.conversations.length === 0;
  byId("by-rule").hidden = used.length === 0;
}

async function fetchAndDraw() {
  // Without the page's own address, which may hold a password that fetch refuses.
  const url = location.origin + location.pathname + "status.json" + location.search;
  const reply = await fetch(url, { headers: { "x-requested-with": "fetch" }, signal: AbortSignal.timeout(5000) });
  if (reply.status === 401) {
    return "The proxy wants its client token. Reload this page, and give the token as the password, with any name. " +
      "If none is set, the proxy's log has one.";
  }
  if (!reply.ok) return `The proxy answers with status ${reply.status}. Trying again.`;
  const status = await reply.json();
  keepingPlace(() => draw(status));
  return "";
}

async function refresh() {
  const notice = await fetchAndDraw().catch(() => "The proxy does not answer, so this may be out of date. Trying again.");
  if (byId("notice").textContent !== notice) byId("notice").textContent = notice;
  byId("notice").hidden = !notice;
  setTimeout(refresh, 2000);
}
refresh();
