// Text from the router only ever becomes text nodes: clients choose ids and model names.
const POLL_MS = 2000;
const ROWS_MAX = 12;
const CAUSES = {
  prompt_changed: "An earlier prompt had the same text after a difference",
  evicted: "It had been sent before, and its worker had since dropped it",
  routed_away: "Another worker had more of it, and was passed over",
  worker_lost: "The worker that had it went down, restarted or left",
  engine_missed: "The engine delivered less than was predicted",
  first_seen: "New text, which no cache could have had",
};

const byId = (id) => document.getElementById(id);

// ---- Formats ----

const known = (format) => (value) => (value == null ? "–" : format(value));
const numbers = (options) => known(new Intl.NumberFormat("en", options).format);
const count = numbers({ notation: "compact", maximumSignificantDigits: 3 });
const whole = numbers({});
const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
const cents = numbers({ style: "currency", currency: "USD" });
const fraction = numbers({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const money = known((value) => (value && Math.abs(value) < 0.01 ? fraction : cents)(value));
const duration = known((seconds) =>
  seconds < 1 ? `${Math.round(seconds * 1000)} ms`
  : seconds < 120 ? `${seconds.toFixed(1)} s`
  : `${Math.round(seconds / 60)} min`);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const promptTokens = ({ tokens }) => sum(Object.values(tokens)) - tokens.output;
const written = ({ tokens }) => tokens.write_5m + tokens.write_1h;

// ---- Parts ----

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function bar(share, label, className = "") {
  const filled = element("span");
  filled.style.width = `${100 * Math.min(share || 0, 1)}%`;
  return element("span", {}, element("span", { className: `bar ${className}` }, filled), label);
}

const code = (text) => element("code", {}, text ?? "");
const named = (name) => element("span", { title: name }, name || "–");
const requestLink = (id) =>
  id == null ? "–" : element("button", { className: "link", title: id, onclick: () => lookUp(id) }, id);

// A column is [heading, cell of a row, class]. Without headings the table has no head.
function table(id, columns, rows, whenEmpty) {
  const line = (tag, content) =>
    element("tr", {}, ...columns.map((column) =>
      element(tag, { className: column[2] ?? "" }, content(column))));
  const lines = rows.map((row) => line("td", ([, cell]) => cell(row)));
  if (!rows.length) lines.push(element("tr", {}, element("td", { className: "empty" }, whenEmpty)));
  else if (columns[0][0]) lines.unshift(line("th", ([heading]) => heading));
  // Left alone if nothing has changed, so that a selection or the focus survives.
  const fresh = element("table", {}, ...lines);
  if (fresh.innerHTML !== byId(id).innerHTML) byId(id).replaceChildren(...lines);
}

function chart(id, timeline, valueOf, format, top) {
  const svg = byId(id);
  const shape = (tag, attributes, text = "") => {
    const made = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    return made;
  };
  const { width, height } = svg.getBoundingClientRect();
  const values = timeline.points.map(valueOf);
  const most = top ?? Math.max(...values);
  const [ceiling, floor] = [14, height - 14];
  const path = values.map((value, i) => {
    if (value == null) return "";
    const x = 1 + ((width - 2) * i) / (values.length - 1);
    const y = floor - ((floor - ceiling) * value) / (most || 1);
    return values[i - 1] == null ? `M${x},${y}h0` : `L${x},${y}`;
  });
  svg.replaceChildren(
    shape("path", { class: "axis", d: `M0,${ceiling}H${width}M0,${floor}H${width}` }),
    shape("path", { class: "line", d: path.join("") }),
    shape("text", { y: 10 }, most ? format(most) : ""),
    shape("text", { y: height - 2 }, `${duration(values.length * timeline.step_seconds)} ago`),
    shape("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"));
}

// ---- Sections ----

function showHeadlines(cache, fleet) {
  const { tokens, cost, timeline, first_token_seconds: delays } = cache;
  const texts = {
    "hit-rate": percent(cache.hit_rate),
    "hit-rate-note": tokens.unreported
      ? `Engines did not report on ${count(tokens.unreported)} tokens`
      : `${count(tokens.read)} of ${count(promptTokens(cache))} prompt tokens`,
    "first-token": duration(delays.p50),
    "first-token-note": delays.p95 == null ? "No streamed requests" : `median; p95 ${duration(delays.p95)}`,
    held: whole(fleet.held),
    "held-note": `${whole(sum(fleet.workers.map((worker) => worker.in_flight)))} in flight, `
      + `${count(cache.requests)} served`,
    saved: money(cost?.saved),
    "saved-note": cost ? `${money(cost.total)} paid, ${money(cost.without_cache)} uncached` : "",
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  table("bill", [["", (part) => part], ["", (part) => money(cost[part]), "number"]],
    cost ? ["input", "read", "write", "output"] : [],
    cache.requests ? "Give the router --prices for these models." : "No requests yet.");
  chart("hit-rate-chart", timeline, (point) => point.hit_rate, percent, 1);
  chart("first-token-chart", timeline, (point) => point.first_token_seconds.p50, duration);
  // The newest point is still filling, so its rate would read low.
  chart("requests-chart", { ...timeline, points: timeline.points.slice(0, -1) },
    (point) => point.requests / timeline.step_seconds, (rate) => `${count(rate)} served a second`);
}

function showLosses(cache) {
  table("places", [
    ["Changed at", (place) => code(place.changed_at)],
    ["Tenant", (place) => named(place.tenant), "name"],
    ["Model", (place) => named(place.model), "name"],
    ["Requests", (place) => whole(place.requests), "number"],
    ["Lost tokens", (place) => count(place.lost_tokens), "number"],
    ["Lost money", (place) => money(place.lost_money), "number"],
    ["Newest", (place) => requestLink(place.newest_request)],
  ], cache.places, "No changing field has cost a hit.");

  const lost = cache.lost_tokens;
  const most = Math.max(...Object.values(lost));
  table("causes", [
    ["Verdict", (cause) => element("span", { title: CAUSES[cause] }, cause)],
    ["Tokens", (cause) => bar(lost[cause] / most, count(lost[cause]), cause === "first_seen" ? "plain" : "")],
    ["Requests", (cause) => count(cache.verdicts[cause]), "number"],
  ], Object.keys(CAUSES));
}

function showWorkers(cache, fleet) {
  const cached = (worker) => {
    const capacity = worker.kv_capacity_tokens + worker.host_capacity_tokens;
    if (!capacity) return count(worker.indexed_tokens);
    const tokens = Math.min(worker.indexed_tokens, capacity); // the index only estimates
    return bar(tokens / capacity, `${count(tokens)} of ${count(capacity)}`, "plain");
  };
  const rate = (worker) => cache.workers[worker.id]?.hit_rate;
  table("workers", [
    ["Worker", ({ url, rank }) => named(rank == null ? url : `${url} rank ${rank}`), "name"],
    ["Id", (worker) => code(worker.id)],
    ["State", ({ state, problem }) =>
      element("span", { className: state === "up" ? "good" : "bad", title: problem ?? "" }, state)],
    ["In flight", (worker) => whole(worker.in_flight), "number"],
    ["Waiting", (worker) => whole(worker.waiting), "number"],
    ["Backlog", (worker) => duration(worker.backlog_seconds), "number"],
    ["KV in use", (worker) => bar(worker.kv_usage, percent(worker.kv_usage), "plain")],
    ["Tokens cached", cached],
    ["Hit rate", (worker) => bar(rate(worker), percent(rate(worker)))],
  ], fleet.workers, "No workers.");
}

function showAccounts(id, heading, accounts) {
  const rows = Object.entries(accounts).map(([name, account]) => ({ name, ...account }));
  rows.sort((a, b) => promptTokens(b) - promptTokens(a));
  const costs = [["Cost", "total"], ["Writes", "write"], ["Saved", "saved"]].map(
    ([title, part]) => [title, (row) => money(row.cost?.[part]), "number"]);
  table(id, [
    [heading, (row) => named(row.name), "name"],
    ["Hit rate", (row) => bar(row.hit_rate, percent(row.hit_rate))],
    ["Tokens", (row) => count(promptTokens(row)), "number"],
    ...(rows.some((row) => row.cost) ? costs : [["Written", (row) => count(written(row)), "number"]]),
  ], rows, "No requests in this window.");
}

function showRequests(requests) {
  const verdictClass = { hit: "good", first_seen: "" };
  const tokens = ["prompt", "best_cached", "predicted_cached", "delivered_cached"].map((name) => [
    name[0].toUpperCase() + name.slice(1).replace("_cached", ""),
    (request) => whole(request[`${name}_tokens`]),
    "number",
  ]);
  table("requests", [
    ["Id", (request) => requestLink(request.id)],
    ["Tenant", (request) => named(request.tenant), "name"],
    ["Worker", (request) => code(request.worker)],
    ["Held", (request) => duration(request.held_seconds), "number"],
    ...tokens,
    ["Verdict", ({ verdict, outcome }) =>
      element("span", { className: verdictClass[verdict] ?? "bad" }, verdict ?? outcome)],
    ["Changed at", (request) => code(request.changed_at)],
  ], requests.slice(0, ROWS_MAX), "None.");
}

// ---- Talking to the router ----

// The token goes only into a header, and is kept only for this tab.
async function get(path) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(path, {
    headers: token ? { authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(5 * POLL_MS),
  });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error.message), { status: reply.status });
  return body;
}

async function lookUp(id) {
  const shown = byId("request");
  byId("request-id").value = id;
  shown.textContent = await get(`requests/${encodeURIComponent(id)}`).then(
    (request) => JSON.stringify(request, null, 2), (failure) => failure.message);
  shown.hidden = false;
  shown.scrollIntoView({ block: "nearest" });
}

function showState(text, failure) {
  const main = document.querySelector("main");
  const locked = failure?.status === 401;
  Object.assign(byId("state"), { textContent: text, className: failure ? "failing" : "" });
  byId("login").hidden = !locked;
  main.hidden = locked || (main.hidden && Boolean(failure));
  main.classList.toggle("stale", Boolean(failure));
}

let timer;
let rounds = 0;

async function refresh() {
  const round = ++rounds;
  const verdict = byId("verdict").value;
  clearTimeout(timer);
  try {
    const [cache, fleet, recent] = await Promise.all([
      get(`cache?window=${byId("window").value}`),
      get("workers"),
      get(verdict ? `requests?verdict=${verdict}` : "requests"),
    ]);
    if (round !== rounds) return;
    const up = fleet.workers.filter((worker) => worker.state === "up").length;
    showState(`${up} of ${fleet.workers.length} workers up · ${fleet.policy}`);
    showLosses(cache);
    showWorkers(cache, fleet);
    showAccounts("tenants", "Tenant", cache.tenants);
    showAccounts("models", "Model", cache.models);
    showRequests(recent.requests);
    showHeadlines(cache, fleet); // last, since the charts take the width that a scroll bar leaves
  } catch (failure) {
    if (round !== rounds) return;
    if (failure.status === 401) {
      byId("login-reason").textContent = sessionStorage.getItem("token")
        ? "The router refused that token." : "This is the text of the router's --admin-token-file.";
      showState("", failure);
      return;
    }
    showState(`The router does not answer: ${failure.message}`, failure);
  }
  timer = setTimeout(() => document.hidden || refresh(), POLL_MS);
}

byId("verdict").append(...["hit", ...Object.keys(CAUSES)].map((name) => new Option(name)));
byId("window").onchange = byId("verdict").onchange = document.onvisibilitychange = refresh;
byId("login").onsubmit = (event) => {
  event.preventDefault();
  // A header holds bytes, so a token beyond ASCII goes as its UTF-8.
  const bytes = new TextEncoder().encode(byId("token").value.trim());
  sessionStorage.setItem("token", String.fromCharCode(...bytes));
  byId("token").value = "";
  refresh();
};
byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  lookUp(byId("request-id").value.trim());
};
refresh();
