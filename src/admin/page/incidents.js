// What is wrong now, with the worst first, and what has ended.

import { clock, commonest, count, duration, element, joined, name, paragraph, sum } from "./dom.js";

const HEADLINES = {
  missing_posteriors: "Posteriors are missing",
  reset_posteriors: "Posteriors are back at the prior",
  invalid_posteriors: "Posteriors have invalid values",
  stale_posteriors: "Posteriors are stale",
  malformed_posteriors: "Posteriors are malformed",
  partial_posteriors: "Posteriors lack an action",
  unknown_action: "Posteriors name an unknown action",
  unexpected_posteriors: "A fixed variant gets posteriors",
  unknown_variant: "No rule matches",
};
const OUTAGES = ["missing_posteriors", "reset_posteriors"];
const ENDINGS = {
  recovered: "The requests recovered.",
  no_traffic: "It did not recover: the variant stopped getting requests.",
};

const notice = (tone, headline, ...lines) =>
  element("div", `notice ${tone}`, element("h3", "", headline), lines);
const fact = (label, ...text) => paragraph(element("strong", "", `${label}: `), text);
const since = (began, now) => `Since ${clock(began, now)} UTC, ${duration(began, now)} ago. `;
const listed = (label, names) => names?.length > 0 && fact(label, commonest(names));

/** Past the cap on labels, the variant's own name is among the suspects. */
function variantOf({ variant, variants, route }) {
  const names = variants?.length ? variants.map((it) => name(it.name)) : [name(variant)];
  return [joined(names, ", "), route && ` of route ${route}`];
}

const suspects = ({ callers, actions }) => [listed("Callers", callers), listed("Actions", actions)];

function finding(it, now) {
  const share = Math.min(100, Math.round((100 * it.anomalies) / Math.max(1, it.requests)));
  return notice(OUTAGES.includes(it.kind) || it.refused ? "bad" : "warn",
    [`${HEADLINES[it.kind]} in `, variantOf(it), it.refused && ", and callers are being refused"],
    paragraph(since(it.began, now),
      `${share}% in the last ${it.window_seconds} s: ${count(it.anomalies)} of ${count(it.requests)} `,
      "requests have ", name(it.kind), `, and ${count(it.total_anomalies)} in all.`),
    suspects(it), fact("What to do", it.cause));
}

/** Variants with no rule come in numbers, so they share one notice. */
function unruled(findings, now) {
  if (findings.length === 0) return null;
  const began = findings.map((it) => it.began).sort()[0];
  const callers = new Set(findings.flatMap((it) => it.callers.map((caller) => caller.name)));
  callers.delete("_none");
  return notice("warn", [`${HEADLINES.unknown_variant} `, joined(findings.map(variantOf), ", ")],
    paragraph(since(began, now), `${count(sum(findings.map((it) => it.total_anomalies)))} requests in all.`),
    callers.size > 0 && fact("Callers", joined([...callers].slice(0, 5).map(name), ", ")),
    fact("What to do", findings[0].cause));
}

function service({ upstream, now, window_seconds }) {
  if (upstream.health !== "failing") return null;
  if (upstream.down) {
    return notice("bad", "The service is down",
      paragraph(since(upstream.began, now), name(upstream.down)), fact("What to do", upstream.cause));
  }
  return notice("bad", "The service is failing",
    paragraph(upstream.began && since(upstream.began, now),
      `In the last ${window_seconds} s, ${count(upstream.server_errors)} of ${count(upstream.responses)} `,
      `answers were 5xx, and ${count(upstream.errors)} requests got none. ${count(upstream.waiting)} are waiting.`),
    fact("What to do", upstream.cause));
}

function judgingNothing({ judging_nothing: it, now }) {
  return it && notice("bad", "sordino is judging nothing",
    paragraph(since(it.began, now), it.path && ["The commonest path is ", name(it.path), "."],
      it.reason && ["The commonest reason is ", name(it.reason), "."]),
    fact("What to do", it.cause));
}

function suspendedEdits(it, now) {
  const evidence = it.cause === "refused"
    ? `The service refused ${count(it.edited_failed)} of ${count(it.edited)} edited requests with ${it.status}, `
      + "and accepted each of them as it came."
    : `In a trial, ${count(it.edited_failed)} of ${count(it.edited)} edited requests failed with ${it.status}, `
      + `while ${count(it.unedited_accepted)} of ${count(it.unedited)} unedited ones succeeded.`;
  return notice("warn", ["Edits are suspended for ", variantOf(it)],
    paragraph(since(it.since, now), `The next edit is tried from ${clock(it.next_try, now)} UTC.`),
    fact("Evidence", evidence), fact("What to do", it.advice));
}

/** Refusals that are too few to suspend a variant, or that `safeguard.suspend` lets go on. */
function refusedEdits({ variants, edits_suspended }) {
  const isSuspended = (row) => edits_suspended.some((it) => it.variant === row.variant && it.route === row.route);
  const rows = variants.filter((row) => row.edit_refused_with && !isSuspended(row));
  return rows.length > 0 && notice("warn", ["The service refuses some edits of ", joined(rows.map(variantOf), ", ")],
    paragraph(`The latest got ${rows[0].edit_refused_with}. `,
      `${count(sum(rows.map((row) => row.resent.accepted)))} requests were then accepted as they came.`),
    fact("What to do", "Take a sample with `sordino record`, and `sordino replay --against` shows the service's answer."));
}

function failedReload({ last_reload: reload, config_since, now }) {
  return reload?.problems.length > 0 && notice("warn", "The new config was refused",
    paragraph(since(reload.timestamp, now), `The config from ${clock(config_since, now)} UTC is still in force.`),
    reload.problems.map((problem) => paragraph(name(problem))),
    fact("What to do", "Fix the file or roll it back. A pod that starts with it will not come up."));
}

/** Anomalies that are too few to be a finding, or have not gone on for long enough. */
function lesserAnomalies({ variants, always_firing, window_seconds }) {
  const isFinding = (row) =>
    always_firing.some((it) => it.variant === row.variant && (it.route ?? null) === row.route);
  const rows = variants.filter((row) => row.anomalies_in_window > 0 && !isFinding(row));
  if (rows.length === 0) return null;
  const total = sum(rows.map((row) => row.anomalies_in_window));
  return notice("warn", `${count(total)} anomalies in the last ${window_seconds} s`,
    paragraph("They hit only some requests of a variant. Those variants come first in the table below."));
}

export function wrongNow(status) {
  const isUnruled = (it) => it.kind === "unknown_variant";
  const notices = [
    status.state === "stalled" && notice("bad", "A worker of sordino is stalled",
      fact("What to do", "The liveness probe restarts it. Check whether the container is short of CPU.")),
    service(status),
    judgingNothing(status),
    ...status.always_firing.filter((it) => !isUnruled(it)).map((it) => finding(it, status.now)),
    ...status.edits_suspended.map((it) => suspendedEdits(it, status.now)),
    refusedEdits(status),
    failedReload(status),
    unruled(status.always_firing.filter(isUnruled), status.now),
    status.upstream.health === "degraded"
      && notice("warn", "The service fails some requests", fact("What to do", status.upstream.cause)),
    lesserAnomalies(status),
    status.exporter.health === "failing"
      && notice("warn", "Spans are being lost", paragraph(status.exporter.last_error?.error)),
    ...status.config_warnings.map((text) => notice("warn", "Config warning", paragraph(text))),
  ].filter(Boolean);
  if (notices.length > 0) return notices;
  const isIdle = status.upstream.health === "idle";
  return isIdle ? notice("", `No request has come in the last ${status.window_seconds} s`)
    : notice("good", "Nothing is wrong now");
}

export function ended({ ended: incidents, now }) {
  const one = (it) => {
    const when = `From ${clock(it.began, now)} to ${clock(it.ended, now)} UTC, ${duration(it.began, it.ended)}. `;
    if (it.of === "upstream") return notice("", "Ended: the service was failing", paragraph(when));
    if (it.of === "judging_nothing") return notice("", "Ended: sordino was judging nothing", paragraph(when));
    return notice("", ["Ended: ", name(it.kind), " in ", variantOf(it)],
      paragraph(when, `${count(it.anomalies)} of ${count(it.requests)} requests. `, ENDINGS[it.reason]),
      suspects(it));
  };
  return incidents.map(one);
}
