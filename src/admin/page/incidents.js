// What is wrong now, with the worst first, and what has ended. sordino gives the words.

import { clock, commonest, counted, duration, element, keyed, marked, name, paragraph } from "./dom.js";

const TONES = { critical: "bad", warning: "warn", info: "" };
const MARKS = { critical: "🔴", warning: "🟠" };

const notice = (tone, headline, ...lines) =>
  element("div", `notice ${tone}`, element("h3", "", marked(headline)), lines);
const fact = (label, ...text) => paragraph(element("strong", "", `${label}: `), text);
const listed = (label, names) => names?.length > 0 && fact(label, commonest(names));
const suspects = ({ variants, callers, actions, fields }) => [
  listed("Variants", variants), listed("Fields", fields), listed("Callers", callers), listed("Actions", actions),
];

function problem(it, now) {
  const since = it.began && `Since ${clock(it.began, now)} UTC, ${duration(it.began, now)} ago.`;
  const [first, ...more] = it.detail.split("\n");
  const drawn = notice(TONES[it.severity], it.headline,
    since && paragraph(since), first && paragraph(marked(first)), more.map((line) => paragraph(name(line))),
    suspects(it), fact("What to do", marked(it.advice)));
  drawn.dataset.condition = it.condition;
  // With the severity in its key, a problem that gets worse shows even while its text is selected.
  return keyed(drawn, it.condition, it.route, it.variant, it.severity);
}

export function wrongNow({ problems, more_problems, upstream, window_seconds, now }) {
  if (problems.length > 0) {
    return [problems.map((it) => problem(it, now)),
      more_problems > 0 && notice("warn", `Left out: ${counted(more_problems, "milder problem")}`)];
  }
  return keyed(upstream.health === "idle" ? notice("", `No request has come in the last ${window_seconds} s`)
    : notice("good", "Nothing is wrong now"), "none");
}

/** The tab's title has the worst problem, so that it shows while another tab is open. */
export function title({ problems, pod }) {
  const [worst] = problems;
  if (!MARKS[worst?.severity]) return `${pod} · sordino`;
  return `${MARKS[worst.severity]} ${worst.headline.replaceAll("`", "")} · ${pod}`;
}

export function ended({ ended: incidents, now }) {
  return incidents.map((it) => keyed(notice("", it.headline,
    paragraph(`From ${clock(it.began, now)} to ${clock(it.ended, now)} UTC, for ${duration(it.began, it.ended)}.`),
    it.detail && paragraph(marked(it.detail)),
    suspects(it)), it.headline, it.began));
}
