// The variants, the recent anomalies and the routes.

import { clock, commonest, count, counted, dim, element, name, table } from "./dom.js";

const decimal = (number) => (number === null ? "–" : number.toFixed(number < 100 ? 1 : 0));
const tally = (counts, tone) =>
  Object.entries(counts).map(([key, number]) => element("div", tone, `${count(number)} ${key}`));
/** The route of `decision` has no name. */
const inRoute = (route) => route && dim(`route ${route}`);
const LABELS = {
  _other: "variants past metrics.max_variants, or with a name that is unfit for a label",
  _none: "requests that name no variant",
};

function variantCell({ variant, route }) {
  return [name(variant), Object.hasOwn(LABELS, variant) && dim(LABELS[variant]), inRoute(route)];
}

function ruleCell({ rule, policy, treatment, only_observes }) {
  if (rule === null) return "several";
  return [name(rule), dim(`${policy}, ${treatment}`, only_observes && ", only observed")];
}

function anomaliesCell({ anomalies, suspects, anomalies_in_window, last_anomaly }, now) {
  const kinds = Object.entries(anomalies).map(([kind, number]) => {
    const { callers = [], actions = [], fields = [], variants = [] } = suspects[kind] ?? {};
    const line = (label, names) => names.length > 0 && dim(`${label} `, commonest(names.slice(0, 3)));
    return [
      element("div", anomalies_in_window > 0 ? "warn" : "", `${count(number)} ${kind}`),
      line("in", variants), line("of", [...actions, ...fields]), line("from", callers),
    ];
  });
  return [kinds, last_anomaly && anomalies_in_window === 0 && dim(`last at ${clock(last_anomaly, now)}`)];
}

function warningsCell({ enforced, observed }) {
  return [
    enforced.requests > 0 && element("div", "", `${count(enforced.warnings_avoided)} avoided`),
    enforced.warnings_remaining > 0 && dim(`${count(enforced.warnings_remaining)} remaining`),
    enforced.requests_rejected > 0 && element("div", "bad", `${count(enforced.requests_rejected)} rejected`),
    observed.requests > 0 && element("div", "", `${count(observed.warnings_avoided)} would be avoided`),
    observed.warnings_remaining > 0 && dim(`${count(observed.warnings_remaining)} would remain`),
    observed.requests_rejected > 0 && element("div", "bad", `${count(observed.requests_rejected)} would be rejected`),
  ];
}

/** The variants of the worst findings come first, then those with anomalies, then the busiest. */
export function variants({ variants: rows, always_firing, now }) {
  const rank = (row) => {
    const at = always_firing.findIndex((it) => it.variant === row.variant && (it.route ?? null) === row.route);
    return at < 0 ? always_firing.length : at;
  };
  const sorted = rows.toSorted((a, b) => rank(a) - rank(b)
    || b.anomalies_in_window - a.anomalies_in_window
    || (b.last_anomaly ?? "").localeCompare(a.last_anomaly ?? "")
    || b.requests - a.requests);
  return table(sorted, (row) => [row.route, row.variant], "No decision request has been judged yet.", [
    ["Variant", "text", variantCell],
    ["Rule", "text", ruleCell],
    ["Req/s", "number", (row) => decimal(row.requests_per_second)],
    ["p99, ms", "number", (row) => decimal(row.p99_ms)],
    ["Requests", "number", (row) => count(row.requests)],
    ["Posteriors", "", (row) => tally(row.posteriors)],
    ["Anomalies", "text", (row) => anomaliesCell(row, now)],
    ["Warnings", "", warningsCell],
  ]);
}

function traceLink({ trace_id, trace_url }) {
  if (!trace_url) return trace_id && name(trace_id);
  return Object.assign(element("a", "", name(trace_id)), { href: trace_url, target: "_blank", rel: "noreferrer" });
}

function detail({ kind, missing, unknown_action, action, key, candidates, missing_candidates }) {
  if (kind === "missing_field") return ["lacks ", name(key)];
  if (key) return name(`${action}.${key}`);
  if (kind === "unknown_action") return name(unknown_action);
  if (candidates) return `lacks ${missing_candidates} of its ${counted(candidates, "candidate")}`;
  return missing.length > 0 && ["lacks ", name(missing.join(", "))];
}

export function anomalies({ recent_anomalies, now }) {
  return table(recent_anomalies, (row) => row, "None.", [
    ["Time, UTC", "", (row) => clock(row.timestamp, now)],
    ["Kind", "warn", (row) => row.kind],
    ["Variant", "text", (row) => [name(row.variant), inRoute(row.route)]],
    ["Detail", "text", detail],
    ["Caller", "text", (row) => row.caller && name(row.caller)],
    ["Request", "text", (row) => [
      row.request_id && name(row.request_id), row.item !== undefined && dim(`item ${row.item}`)]],
    ["Trace", "text", traceLink],
  ]);
}

export function routes({ routes: rows }) {
  return table(rows, (row) => row.route, "There is none, so sordino only forwards.", [
    ["Route", "text", (row) => name(row.route ?? "decision")],
    ["Paths", "text", (row) => row.paths.map((path) => element("div", "", name(path)))],
    ["Reads", "text", (row) => row.reads],
    ["Uninspected", "", (row) => tally(row.uninspected, "warn")],
  ]);
}

function verificationResult(row) {
  if (row.sample) return [element("span", "warn", "verifying"), dim(`${count(row.requests)} of ${count(row.sample)} requests`)];
  const compared = row.compared_decisions ? "failures or decisions" : "failures";
  return [
    element("span", "good", "verified"),
    dim(`Edited and unedited requests did not differ in ${compared}. `
      + `A difference of up to ${Math.ceil(row.max_difference * 100)} percentage points could have been missed.`),
    !row.compared_decisions && dim("Decisions were not compared; see fields.decision."),
  ];
}

/** Gives nothing unless `mode: verify` has had a request. */
export function verification({ edits_verifying, edits_verified }) {
  const rows = [...edits_verifying, ...edits_verified];
  const group = (requests, mean) => requests !== undefined && [count(requests), dim(`mean ${decimal(mean)} ms`)];
  return rows.length > 0 && [
    element("h2", "", "Verification of edits"),
    edits_verifying.length > 0 && element("p", "dim",
      "While a variant is being verified, half of its requests go unedited, and the guard still warns of those."),
    element("div", "scroll", table(rows, (row) => [row.route, row.variant], "", [
      ["Variant", "text", variantCell],
      ["Result", "text", verificationResult],
      ["Edited", "number", (row) => group(row.edited, row.edited_mean_ms)],
      ["Unedited", "number", (row) => group(row.unedited, row.unedited_mean_ms)],
    ])),
  ];
}
