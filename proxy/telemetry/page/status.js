// Fetching the status, and drawing the page from it.

const TOKEN_ADVICE = {
  key: "Give it the client token as its API key.",
  header: "It keeps its API key, and must also send the client token in the header `x-chatmend-token`.",
};
const LEFT_OUT = { trouble: "that needed attention", quiet: "with old trouble",
  damaged: "with damage or past trouble", adapted: "that had no damage" };
const LEARNED_MILLISECONDS = 10000;
const known = { status: null, learned: {}, cures: null, learnedAt: 0, hasRestarted: false, refreshing: Promise.resolve() };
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

function emptyTitle({ totals, in_flight }) {
  if (totals) return "Nothing has needed repair yet";
  return in_flight ? "A request has arrived, and has no answer yet" : "No request has arrived yet";
}

function leftOutLine([state, count]) {
  const words = `${counted(count, "older conversation")} ${LEFT_OUT[state]} ${count === 1 ? "is" : "are"} not shown.`;
  return keyed(`left out ${state}`, make("p", "", words));
}

function draw() {
  const { status, learned } = known;
  say("totals", status.totals);
  say("in-flight", status.in_flight ? `${status.in_flight} under way` : "");
  const started = new Date(status.started * 1000).toLocaleString();
  say("since", known.hasRestarted ? `The proxy restarted at ${started}, so earlier requests are not shown.` : `Running since ${started}.`);
  say("empty-title", emptyTitle(status));
  patch(byId("mended"), status.mended_replies.map((line, place) => keyed(`mended ${place}`, make("p", "", line))));
  patch(byId("connect"), [connectionAdvice(status.upstreams.find((upstream) => upstream.path === "/v1"))]);
  patch(byId("conversations"), status.conversations.map((card) => conversationCard(card, status)));
  patch(byId("left-out"), Object.entries(status.left_out).map(leftOutLine));
  patch(byId("upstreams"), status.upstreams.map(upstreamCard));
  const lessons = [
    learned.error && make("p", "bad", learned.error.message),
    ...(learned.models ?? []).map((model) => learnedCard(model, status.rules)),
  ].filter(Boolean);
  patch(byId("learned"), lessons);
  const used = Object.entries(status.rules).filter(([, rule]) => rule.repairs);
  patch(byId("rules"), used.map(ruleRow));
  byId("empty").hidden = status.conversations.length > 0;
  byId("busy").hidden = status.conversations.length === 0;
  byId("learning").hidden = lessons.length === 0;
  byId("by-rule").hidden = used.length === 0;
}

function addressOf(path) {
  // Without the page's own address, which may hold a password that fetch refuses.
  const url = new URL(location.origin + location.pathname + path);
  const token = new URLSearchParams(location.search).get("token");
  if (token) url.searchParams.set("token", token);
  return url;
}

function ask(path, method = "GET") {
  return fetch(addressOf(path), { method, headers: { "x-requested-with": "fetch" }, signal: AbortSignal.timeout(5000) });
}

async function fetchAndDraw() {
  const reply = await ask("status.json");
  if (reply.status === 401) {
    return "The proxy wants its client token. Reload this page, and give the token as the password, with any name. " +
      "If none is set, the proxy's log has one.";
  }
  if (!reply.ok) return `The proxy answers with status ${reply.status}. Trying again.`;
  const status = await reply.json();
  // This reads the whole store, so it waits until a cure has changed here, or one may have changed elsewhere.
  const cures = JSON.stringify([status.upstreams, status.conversations.map((card) => card.in_force).filter(String)]);
  if (cures !== known.cures || Date.now() - known.learnedAt > LEARNED_MILLISECONDS) {
    const silence = { error: { message: "The store does not answer, so what was learned cannot be shown." } };
    known.learned = await ask("learned").then((answer) => answer.json()).catch(() => silence);
    Object.assign(known, { cures, learnedAt: Date.now() });
  }
  known.hasRestarted ||= known.status !== null && known.status.started !== status.started;
  known.status = status;
  keepingPlace(draw);
  return "";
}

// One at a time, so that an older answer is never drawn over a newer one.
function refresh(first = async () => {}) {
  return known.refreshing = known.refreshing.then(async () => {
    const lost = () => "The proxy does not answer, so this may be out of date. Trying again.";
    const notice = await first().then(async (failure) => (await fetchAndDraw()) || failure).catch(lost);
    say("notice", notice ?? "");
    byId("notice").hidden = !notice;
  });
}

async function forget(path) {
  const reply = await ask(path, "DELETE");
  known.cures = null;
  return reply.ok ? "" : `Nothing was removed. ${(await reply.json()).error.message}`;
}

// The button goes with what it has removed, so the focus moves to the nearest heading that stays.
function keepFocusNear(section) {
  if (document.activeElement !== document.body) return;
  const heading = section.hidden ? document.querySelector("h1") : section.querySelector("h2");
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
}

document.addEventListener("click", ({ target, detail }) => {
  const { path } = target.dataset;
  const section = target.closest("section");
  // The second click of a double click may land on the next button, which has moved up.
  if (path && detail < 2) refresh(() => forget(path)).then(() => keepFocusNear(section));
});
byId("json").href = addressOf("status.json");
watchCells(draw);
(function poll() {
  refresh().then(() => setTimeout(poll, 2000));
})();
