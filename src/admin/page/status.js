// Fetches status.json, and draws it.

import { chart } from "./chart.js";
import { clock, count, counted, dim, duration, element, marked, name, show, state, sum } from "./dom.js";
import { ended, title, wrongNow } from "./incidents.js";
import * as tables from "./tables.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 5000;

function card(heading, headline, ...lines) {
  const details = lines.flat().filter(Boolean).map((line) => dim(line));
  return element("div", "card", element("h3", "", `${heading}: `, headline), details);
}

function effects({ enforced, observed, mode }) {
  /** `words` follow the number: those for one, and those for any other. */
  const figure = (number, words, tone) => element("div", "figure",
    element("strong", number > 0 && tone, count(number)), ` ${words[number === 1 ? 0 : 1]}`);
  const figures = (heading, it, [avoided, remaining, edited, rejected]) => element("div", "card",
    element("h3", "", heading),
    figure(it.warnings_avoided, avoided, "good"), figure(it.warnings_remaining, remaining, "warn"),
    figure(it.bodies_edited, edited), figure(it.requests_rejected, rejected, "bad"));
  return [
    (mode !== "observe" || enforced.requests > 0) && figures(
      `What enforcing did to ${counted(enforced.requests, "request")}`, enforced, [
        ["warning avoided, as predicted", "warnings avoided, as predicted"],
        ["warning remains, as predicted", "warnings remain, as predicted"],
        ["body edited", "bodies edited"],
        ["request rejected", "requests rejected"],
      ]),
    (mode === "observe" || observed.requests > 0) && figures(
      `What enforcing would do to ${counted(observed.requests, "observed request")}`, observed, [
        ["warning would be avoided", "warnings would be avoided"],
        ["warning would remain", "warnings would remain"],
        ["body would be edited", "bodies would be edited"],
        ["request would be rejected", "requests would be rejected"],
      ]),
  ];
}

function configCard({ last_reload: reload, config_since, config_hash, now }) {
  const inForce = `Config ${config_hash}, in force since ${clock(config_since, now)} UTC`;
  if (!reload) return card("Last reload", state("none"), inForce);
  const waiting = reload.restart_required;
  const outcome = reload.problems.length ? "failed" : waiting.length ? "restart required" : "applied";
  return card("Last reload", state(outcome), inForce, waiting.length > 0 && `Not in force: ${waiting.join(", ")}`);
}

function health(status) {
  const { upstream, exporter, uninspected, unmatched_posts, window_seconds, now } = status;
  const lastError = (last) => last && `Last error, ${clock(last.timestamp, now)} UTC: ${last.error}`;
  const total = sum(Object.values(uninspected));
  return [
    card("Upstream", state(upstream.health), upstream.url,
      `In the last ${window_seconds} s: ${counted(upstream.responses, "answer")}, ${count(upstream.server_errors)} with a 5xx; `
        + `${counted(upstream.errors, "request")} with no answer`,
      lastError(upstream.last_error)),
    card("Exporter", state(exporter.health),
      exporter.health === "off" ? "Set tracing.endpoint to record traces."
        : `${counted(exporter.spans_exported, "span")} sent, ${count(exporter.spans_dropped)} dropped`,
      lastError(exporter.last_error)),
    configCard(status),
    card("Forwarded uninspected", element("span", total ? "warn" : "dim", count(total)),
      Object.entries(uninspected).map(([reason, number]) => `${count(number)} ${reason}`),
      unmatched_posts > 0 && `${counted(unmatched_posts, "more POST")} matched no route`),
  ];
}

function summary({ mode, config, pod, version, started, now }, word) {
  const isLeftOut = mode !== config.mode;
  return [
    state(word), " · mode ", element("strong", "", mode),
    isLeftOut && ` (enforce_share ${config.enforce_share} leaves this pod out)`,
    mode === "observe" && !isLeftOut && " (no request is changed)",
    element("span", "dim", " · ", name(pod), ` · v${version} · up since ${clock(started, now)} UTC`),
  ];
}

function draw(status) {
  const omitUnset = (_, value) => value ?? undefined;
  document.title = title(status);
  show("summary", summary(status, status.state));
  show("findings", wrongNow(status));
  show("ended", ended(status));
  show("chart", chart(status));
  show("effects", effects(status));
  show("health", health(status));
  show("verification", tables.verification(status));
  show("variants", tables.variants(status));
  show("legend", `Rate and p99 cover the last ${status.window_seconds} s. `
    + "Counts are since the pod started. What enforcing would do is counted since the route last changed.");
  show("anomalies", tables.anomalies(status));
  show("routes", tables.routes(status));
  show("config", element("pre", "", JSON.stringify(status.config, omitUnset, 2)));
}

/** `last` is the latest status, and when it came by this browser's clock. */
function drawOutOfDate(last, error) {
  const advice = element("span", "advice", element("strong", "", "What to do: "), marked(
    "See with `kubectl get pod` whether the pod has gone or restarted, and read `kubectl logs --previous "
    + "-c sordino`. If it runs, start `kubectl port-forward` again. This page goes on trying."));
  document.title = "⚪ sordino is not answering";
  if (!last) return show("stale", `sordino is not answering (${error.message}).`, advice);
  const { status, received } = last;
  show("summary", summary(status, "not answering"));
  show("findings", status.problems.length > 0 && wrongNow(status));
  show("stale", `sordino is not answering. Everything below is from ${clock(status.now, status.now)} UTC, `,
    `${duration(received, Date.now())} ago.`, advice);
}

async function refresh(last) {
  let latest = last;
  try {
    const response = await fetch("status.json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    latest = { status: await response.json(), received: Date.now() };
  } catch (error) {
    drawOutOfDate(last, error);
  }
  setTimeout(refresh, REFRESH_MS, latest);
  document.body.classList.toggle("stale", latest === last);
  if (latest !== last) draw(latest.status);
}

refresh();
