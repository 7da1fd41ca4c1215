// The types of the API's replies, as far as the page reads them. /openapi.json describes every field.
// Only the type checker loads this file.

/**
 * @typedef {{allocatable: number, requested: number}} Account
 * @typedef {{code: string, state?: string, message?: string}} Reason
 * @typedef {{reason: string, message: string}} Cause
 */

/**
 * @typedef {object} Pod
 * @property {string} namespace
 * @property {string} name
 * @property {string} phase
 * @property {boolean} terminating
 * @property {Record<string, number>} requests
 */

/**
 * @typedef {object} Disruption
 * @property {string} [policy]
 * @property {string} phase
 * @property {string | null} due
 * @property {Reason[]} blockedBy
 * @property {string} [waitingFor]
 * @property {Cause} [drift]
 * @property {Cause} [problem]
 * @property {Cause} [failure]
 */

/**
 * A Kubernetes node. The DOM already has a type that is named Node.
 * @typedef {object} ClusterNode
 * @property {string} name
 * @property {boolean} ready
 * @property {boolean} schedulable
 * @property {boolean} terminating
 * @property {string | null} zone
 * @property {string | null} internalAddress
 * @property {Record<string, string>} labels
 * @property {Record<string, string>} attributes
 * @property {{key: string, value: string, effect: string}[]} taints
 * @property {Record<string, Account>} resources
 * @property {Reason[]} notOffered
 * @property {Disruption} [disruption]
 * @property {{state: "Booting" | "ShuttingDown", until?: string}} [transition]
 * @property {Pod[]} [pods]
 * @property {{namespace: string, name: string, message: string}[]} [unreadablePods]
 */

/** @typedef {{name: string, verdict: "Fits" | "No" | "Unknown", reasons: Reason[]}} NodeFit */

/**
 * @typedef {object} Workload
 * @property {string} kind
 * @property {string} name
 * @property {number} replicas
 * @property {number} replicasThatFit
 * @property {string} [summary]
 * @property {string} [shortfall]
 * @property {NodeFit[]} nodes
 */

/** @typedef {{items: Workload[], notCounted: {kind: string, name: string, message: string}[]}} FitReply */

/**
 * @typedef {object} Policy
 * @property {string} name
 * @property {string} state
 * @property {string} [message]
 * @property {string[]} warnings
 * @property {string} [nextWindow]
 * @property {number} nodes
 * @property {number} due
 * @property {number} inFlight
 * @property {number} waiting
 * @property {number} stuck
 * @property {{startedAt: string, done: number, total: number, endsAt?: string}} [progress]
 */

/**
 * The summary of one NodeDisruption.
 * @typedef {object} Attempt
 * @property {string} name
 * @property {string} node
 * @property {string} policy
 * @property {string} reason
 * @property {string} message
 * @property {string} [requestedBy]
 * @property {string} startedAt
 * @property {string} outcome
 * @property {string} [outcomeMessage]
 * @property {string} [endedAt]
 * @property {string} [replacement]
 * @property {number} pods
 */

/**
 * A list that the inventory reads from the API server.
 * @template Item
 * @typedef {object} Listing
 * @property {Item[]} items
 * @property {{name: string, message: string}[]} unreadable
 * @property {{code: string, message: string}} [unavailable]
 */

export {};
