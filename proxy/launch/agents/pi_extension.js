// Runs inside pi. Requests under `stem` go to the proxy. All others, and so their keys, go where they would have gone.

const { stem, proxy, headers } = JSON.parse(process.env.VIA_CHATMEND_ROUTE);
const { name, provider, limits } = JSON.parse(process.env.VIA_CHATMEND_SETUP);
const prefix = new URL(stem).href.replace(/\/*$/, "/");
const fetchAsBefore = globalThis.fetch;

globalThis.fetch = (input, options = {}) => {
  const url = String(input.url ?? input);
  if (!url.startsWith(prefix)) return fetchAsBefore(input, options);
  const all = new Headers(options.headers ?? input.headers);
  for (const [header, value] of Object.entries(headers)) all.set(header, value);
  const rerouted = `${proxy}/${url.slice(prefix.length)}`;
  return fetchAsBefore(input.url ? new Request(rerouted, input) : rerouted, { ...options, headers: all });
};

export default function (pi) {
  // The key is given as its value, because versions of pi differ in how a variable is named.
  if (provider) pi.registerProvider(name, { ...provider, apiKey: process.env.VIA_CHATMEND_KEY });
  pi.on("session_start", (_, { model }) => {
    if (model?.provider === name && limits.contextWindow) {
      model.contextWindow = limits.contextWindow;
      model.maxTokens = Math.min(model.maxTokens, limits.maxTokens);
    }
  });
}
