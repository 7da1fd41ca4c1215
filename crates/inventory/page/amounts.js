// Sums and formats amounts of resources. The text is the same as that of `kubectl nodekeep nodes`.

/** @import {Account, ClusterNode} from "./types.js" */

const BINARY_SUFFIXES = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/**
 * Formats an amount as `Unit::rounded` in the crate nodekeep-fleet does. Cpu is exact, and bytes are truncated to one
 * decimal.
 * @param {string} resource
 * @param {number} value Millicores for cpu, and bytes or a count for the other resources.
 */
export function amount(resource, value) {
  if (resource === "cpu") return value === 0 || Math.abs(value) >= 1000 ? `${value / 1000}` : `${value}m`;
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource)) return `${value}`;
  const place = BINARY_SUFFIXES.findLastIndex((_, place) => Math.abs(value) >= 1024 ** (place + 1));
  if (place < 0) return `${value}`;
  return `${Math.trunc((value * 10) / 1024 ** (place + 1)) / 10}${BINARY_SUFFIXES[place]}`;
}

/**
 * Sums the allocatable and the requested amount of one resource over these nodes.
 * @param {Iterable<ClusterNode>} nodes
 * @param {string} resource
 * @returns {Account}
 */
export function total(nodes, resource) {
  const sum = { allocatable: 0, requested: 0 };
  for (const { resources } of nodes) {
    sum.allocatable += resources[resource]?.allocatable ?? 0;
    sum.requested += resources[resource]?.requested ?? 0;
  }
  return sum;
}

/**
 * The percentage that is requested. It is rounded down, so that 100% means that no room is left.
 * @param {Account} account
 */
export const percent = ({ allocatable, requested }) =>
  allocatable > 0 ? Math.floor((100 * requested) / allocatable) : 0;

/**
 * @param {string} resource
 * @param {Account} account
 */
export const usage = (resource, { allocatable, requested }) =>
  `${amount(resource, requested)} of ${amount(resource, allocatable)}`;
