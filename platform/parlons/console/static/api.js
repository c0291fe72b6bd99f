// Calls to the server, with the token that came in the link.

export function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!given) return;
  localStorage.setItem("parlons-token", given);
  history.replaceState(null, "", location.pathname + location.search);
}

const token = () => localStorage.getItem("parlons-token") ?? "";
export const linkWithToken = () => `${location.href}#token=${encodeURIComponent(token())}`;

export function toQuery(values) {
  const pairs = Object.entries(values).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  return new URLSearchParams(pairs.filter(([, item]) => item != null && item !== "")).toString();
}

async function call(path, options = {}) {
  let response;
  try {
    response = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${token()}` } });
  } catch {
    throw new Error("The console's server does not answer. Trying again…");
  }
  const answer = await response.json().catch(() => ({ error: `The server failed (${response.status}). See its log.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const runOfSweep = () => new URLSearchParams(location.search).get("run");
export const get = (view, values = {}) => call(`${view}?${toQuery({ run: runOfSweep(), ...values })}`);
export const post = (view, body) => call(view, { method: "POST", body });
