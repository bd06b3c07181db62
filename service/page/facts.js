// The lists of facts in a node's dialog.

import { make } from "./dom.js";
import { formatBitRate, formatBytes, formatDuration, joinPresent } from "./format.js";

/** @import { Link } from "./types.js" */

/**
 * Lists those of the facts that are known.
 * @param {[string, unknown][]} facts
 */
function factList(facts) {
  const list = make("dl");
  for (const [name, value] of facts) {
    if (value || value === 0) list.append(make("dt", "", name), make("dd", "", `${value}`));
  }
  return list;
}

/** @param {any} node The node as /v1/nodes gives it. Any field may be absent. */
export function nodeFacts({ hostname, address, port, capability, availability, status, claimed }) {
  /** @type {{name: string, value: string}[]} */
  const labels = capability?.labels ?? [];
  /** @type {{name: string, state: string, reason?: string}[]} */
  const checks = status?.checks ?? [];

  /** @type {[string, unknown][]} */
  const facts = [
    ["Host name", hostname],
    ["Address", joinPresent([address, port && `port ${port}`])],
    ["CPU", capability?.cpu?.model],
    ["Load", availability?.cpu?.load1],
    ["Claimed cores", claimed?.cores],
    ["Claimed memory", claimed?.bytes ? formatBytes(claimed.bytes) : undefined],
    ["System", joinPresent([capability?.os?.name, capability?.os?.kernel])],
    ["Labels", labels.map(({ name, value }) => `${name}=${value}`).join(" ")],
  ];
  for (const check of checks) {
    facts.push(["Check", joinPresent([check.name, check.state, check.reason], ": ")]);
  }
  return factList(facts);
}

/** @param {any} slurm A node's `slurm`, as /v1/nodes gives it. */
export function slurmFacts(slurm) {
  return factList([
    ["No answer", slurm.error && `${slurm.error}; the rest is Slurm's last word`],
    ["State", slurm.state],
    ["Reason", joinPresent([slurm.reason_user, slurm.reason], ": ")],
    ["CPUs held", slurm.cpus ? `${slurm.allocated_cpus} of ${slurm.cpus}` : undefined],
    ["GPUs held", slurm.gpus ? `${slurm.allocated_gpus} of ${slurm.gpus}` : undefined],
  ]);
}

/** @param {Link} link */
export function linkFacts(link) {
  return factList([
    ["Sends", formatBitRate(link.send_bytes_per_s)],
    ["Receives", formatBitRate(link.receive_bytes_per_s)],
    ["Latency", `${link.latency_us.toFixed(0)} µs`],
    ["Loss", `${(link.loss * 100).toFixed(1)}%`],
    ["MTU", link.mtu],
    ["Measured", link.age_s === null ? undefined : `${formatDuration(link.age_s)} ago`],
  ]);
}
