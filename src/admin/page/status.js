// Draws status.json. Callers choose some of its text, so everything goes in as text nodes.
"use strict";

const REFRESH_MS = 2000;
const TONES = {
  serving: "good", healthy: "good", applied: "good",
  draining: "warn", degraded: "warn", "restart required": "warn",
  stalled: "bad", failing: "bad", failed: "bad",
};

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return node;
}

/** Redraws only what has changed, so that a selection elsewhere survives. */
function show(id, ...children) {
  const current = document.getElementById(id);
  const next = current.cloneNode(false);
  next.append(...children.flat());
  if (!next.isEqualNode(current)) current.replaceChildren(...next.childNodes);
}

const count = (number) => number.toLocaleString("en-US");
const decimal = (number) => (number === null ? "–" : number.toFixed(number < 100 ? 1 : 0));
const clock = (timestamp) => `${timestamp.slice(0, 10)} ${timestamp.slice(11, 19)}`;
const state = (word) => element("span", TONES[word] ?? "dim", word);
const tally = (counts, tone) =>
  Object.entries(counts).map(([name, number]) => element("div", tone, `${count(number)} ${name}`));

/** Each column is a heading, a class, and a function from a row to its cell. */
function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return element("p", "dim", whenEmpty);
  const heads = columns.map(([head, kind]) => element("th", kind === "number" ? kind : "", head));
  const cells = (row) => columns.map(([, kind, cell]) => element("td", kind, cell(row)));
  return element("table", "",
    element("thead", "", element("tr", "", heads)),
    element("tbody", "", rows.map((row) => element("tr", "", cells(row)))));
}

function card(title, headline, ...lines) {
  const details = lines.flat().filter(Boolean).map((line) => element("p", "dim", line));
  return element("div", "card", element("h3", "", `${title}: `, headline), details);
}

/** The route of `decision` has no name. */
const inRoute = (route) => (route ? element("div", "dim", `route ${route}`) : null);

function finding({ kind, route, variant, anomalies, requests, cause }) {
  return element("div", "notice",
    element("h3", "bad", `Always firing: ${kind} in `, element("span", "name", variant),
      route ? ` of route ${route}` : "", `, ${count(anomalies)} of ${count(requests)} requests`),
    element("p", "", cause));
}

function reloadCard(reload) {
  if (!reload) return card("Last reload", state("none"), "The config is the one read at the start.");
  const waiting = reload.restart_required;
  const outcome = reload.problems.length ? "failed" : waiting.length ? "restart required" : "applied";
  return card("Last reload", state(outcome), `${clock(reload.timestamp)} UTC`, reload.problems,
    waiting.length > 0 && `Not in force: ${waiting.join(", ")}`);
}

function healthCards({ upstream, exporter, last_reload, uninspected, window_seconds }) {
  const lastError = (last) => last && `Last error, ${clock(last.timestamp)} UTC: ${last.error}`;
  const total = Object.values(uninspected).reduce((sum, number) => sum + number, 0);
  return [
    card("Upstream", state(upstream.health), upstream.url,
      `${count(upstream.responses)} responses, ${count(upstream.errors)} errors in ${window_seconds} s`,
      lastError(upstream.last_error)),
    card("Exporter", state(exporter.health),
      exporter.health === "off" ? "Set tracing.endpoint to record traces."
        : `${count(exporter.spans_exported)} spans sent, ${count(exporter.spans_dropped)} dropped`,
      lastError(exporter.last_error)),
    reloadCard(last_reload),
    card("Forwarded uninspected", element("span", total ? "warn" : "dim", count(total)),
      Object.entries(uninspected).map(([reason, number]) => `${count(number)} ${reason}`)),
  ];
}

function traceLink({ trace_id, trace_url }) {
  if (!trace_url) return element("code", "", trace_id ?? "–");
  const link = element("a", "", element("code", "", trace_id));
  return Object.assign(link, { href: trace_url, target: "_blank", rel: "noreferrer" });
}

function draw(status) {
  const observing = status.mode === "observe";
  show("summary", state(status.state), " · mode ", element("strong", "", status.mode),
    observing ? " (no request is changed)" : "",
    element("span", "dim", ` · v${status.version} · up since ${clock(status.started)} UTC`));
  show("findings", status.always_firing.map(finding),
    status.config_warnings.map((text) => element("p", "notice warn", `Config warning: ${text}`)));
  show("health", healthCards(status));
  show("variants", table(status.variants.sort((a, b) => b.requests - a.requests),
    "No decision request has been judged yet.", [
      ["Variant", "name", (row) => [row.variant, inRoute(row.route)]],
      ["Rule", "", (row) => row.rule === null ? "several" : [
        element("code", "", row.rule), element("div", "dim", `${row.policy}, ${row.treatment}`)]],
      ["Req/s", "number", (row) => decimal(row.requests_per_second)],
      ["p99, ms", "number", (row) => decimal(row.p99_ms)],
      ["Requests", "number", (row) => count(row.requests)],
      ["Posteriors", "", (row) => tally(row.posteriors)],
      ["Anomalies", "", (row) => tally(row.anomalies, "warn")],
      [observing ? "Enforce would avoid" : "Warnings avoided", "number",
        (row) => count(row.warnings_avoided)],
    ]));
  show("routes", table(status.routes, "There is none, so sordino only forwards.", [
    ["Route", "name", (row) => row.route ?? "decision"],
    ["Paths", "name", (row) => row.paths.map((path) => element("div", "", path))],
    ["Reads", "name", (row) => row.reads],
    ["Uninspected", "", (row) => tally(row.uninspected, "warn")],
  ]));
  show("legend", `Rate and p99 cover the last ${status.window_seconds} s; counts run from the start. `,
    "A warning is avoided when fill or reject keeps an unmodified guard quiet.");
  show("anomalies", table(status.recent_anomalies, "None.", [
    ["Time, UTC", "", (row) => clock(row.timestamp)],
    ["Kind", "warn", (row) => row.kind],
    ["Variant", "name", (row) => [row.variant, inRoute(row.route)]],
    ["Request", "name", (row) => [
      row.request_id ?? "–", row.item === undefined ? null : element("div", "dim", `item ${row.item}`)]],
    ["Missing", "name", (row) => row.missing.join(", ") || "–"],
    ["Trace", "", traceLink],
  ]));
  const omitUnset = (_, value) => value ?? undefined;
  show("config", element("pre", "", JSON.stringify(status.config, omitUnset, 2)));
}

async function refresh() {
  const notice = document.getElementById("stale");
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(5000) });
    draw(await response.json());
    notice.hidden = true;
  } catch (error) {
    notice.textContent = `sordino is not answering, so this page is out of date (${error.message}).`;
    notice.hidden = false;
  }
  document.body.classList.toggle("stale", !notice.hidden);
  setTimeout(refresh, REFRESH_MS);
}

refresh();
