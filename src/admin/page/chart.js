// The last minutes as a small chart.

import { clock, count, element, sum } from "./dom.js";

const LEAST_SECONDS = 15;
const SECONDS_PER_POINT = 3;
const HEIGHT = 100;
/** The key of each line in the history, and what the legend calls it. */
const LINES = {
  requests: "judged requests",
  uninspected: "POSTs not judged",
  anomalies: "anomalies",
  failures: "failed requests",
};

function drawing(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

/** Rates a second, from the newest back. */
function rates(history, key) {
  const points = [];
  for (let end = history.length; end > 0; end -= SECONDS_PER_POINT) {
    const seconds = history.slice(Math.max(0, end - SECONDS_PER_POINT), end);
    points.push(sum(seconds.map((second) => second[key])) / seconds.length);
  }
  // A line needs two points.
  return points.length === 1 ? [...points, ...points] : points;
}

export function chart({ history, now }) {
  const lines = Object.keys(LINES).map((key) => [key, rates(history, key)])
    .filter(([key, points]) => key === "requests" || points.some((rate) => rate > 0));
  const peak = Math.ceil(Math.max(1, ...lines.flatMap(([, points]) => points)));
  const seconds = Math.max(LEAST_SECONDS, history.length);
  const point = (rate, age) => `${seconds - age * SECONDS_PER_POINT},${HEIGHT * (1 - rate / peak)}`;
  const picture = drawing("svg",
    { viewBox: `0 -3 ${seconds} ${HEIGHT + 6}`, preserveAspectRatio: "none", role: "img",
      "aria-label": `Requests and anomalies a second, at most ${peak}` },
    ...lines.map(([key, points]) => drawing("polyline", { class: key, points: points.map(point).join(" ") })));
  const start = new Date(new Date(now) - seconds * 1000).toISOString();
  return [
    element("div", "ends dim", element("span", "", `up to ${count(peak)} a second`),
      element("span", "", lines.map(([key]) => element("span", `key ${key}`, LINES[key])))),
    picture,
    element("div", "ends dim", element("span", "", clock(start, now)), element("span", "", `${clock(now, now)} UTC`)),
  ];
}
