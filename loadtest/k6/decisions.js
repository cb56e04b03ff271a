// How the fleet decided, from the gateways' own metrics.

import http from "k6/http";
import { urlsIn } from "./fleet.js";

/** @typedef {Record<string, number>} Decisions Counts by source, and their sum as `all`. */

const ADMIN_URLS = urlsIn("WEIR_ADMIN_URLS");
const SERIES = /^weir_decisions_total\{.*source="(\w+)".*\} (\S+)$/gm;

/**
 * The decisions made since `before` was read, or ever.
 * @param {Decisions} [before]
 * @returns {Decisions}
 */
export function decisions(before = {}) {
  /** @type {Decisions} */
  const counts = { all: 0, redis: 0, tally: 0, stand_in: 0, fallback: 0 };
  for (const url of ADMIN_URLS) {
    const { body } = http.get(`${url}/metrics`, { responseType: "text" });
    for (const [, source, count] of String(body).matchAll(SERIES)) {
      counts[source] = (counts[source] ?? 0) + Number(count);
      counts.all += Number(count);
    }
  }
  for (const [source, count] of Object.entries(before)) counts[source] -= count;
  return counts;
}
