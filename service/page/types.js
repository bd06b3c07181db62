// What the service tells the page. `service/src/routes/page` has the other side, and says what the
// fields mean. Only the type checker reads this file.

/** @typedef {{free: number, total: number}} Amount */
/** @typedef {"cores" | "bytes" | "gpus"} Metric */
/** @typedef {{unknown_gpus: number, nodes_with_unlisted_gpus: number}} UnknownGpus */
/** @typedef {Record<Metric, Amount | null> & UnknownGpus} Room */
/** @typedef {{nodes: number, states: Record<string, number>, room: Room}} Totals */

/**
 * @typedef {object} Condition
 * @property {string} node
 * @property {string} state
 * @property {string | null} reason
 * @property {string[]} faults
 * @property {boolean} is_suspect
 * @property {Room} room
 */

/**
 * @typedef {object} NodeFacts
 * @property {string | null} hostname
 * @property {number | null} state_age_s
 * @property {boolean} has_answered
 * @property {boolean} is_answering
 * @property {Occupant[]} drains
 * @property {string | null} cpu
 * @property {number | null} flops
 * @property {{model: string | null, total: number, free: number, unknown: number}[]} gpu_models
 * @property {boolean} has_unlisted_gpus
 * @property {string | null} slurm_state
 * @property {number | null} link_bytes_per_s
 */
/** @typedef {Condition & NodeFacts} NodeRow */

/**
 * @typedef {object} Occupant
 * @property {"claim" | "job" | "slurm" | "drain" | "process"} kind
 * @property {string | null} id
 * @property {string | null} who
 * @property {string | null} what
 * @property {number | null} cores
 * @property {number | null} bytes
 * @property {{index: number | null, model: string | null, bytes: number | null}[]} cards
 * @property {number | null} age_s
 * @property {number | null} left_s
 */
/** @typedef {Occupant & {node: string}} PeopleRow */

/**
 * @typedef {object} CardRow
 * @property {string} node
 * @property {boolean} is_suspect
 * @property {string} state
 * @property {string[]} remarks
 * @property {string | null} uuid
 * @property {number | null} index
 * @property {string | null} model
 * @property {number | null} memory_bytes
 * @property {number | null} free_bytes
 * @property {number | null} busy
 * @property {number | null} celsius
 * @property {number | null} flops
 * @property {number | null} triad
 * @property {Occupant[]} claims
 * @property {Occupant[]} processes
 * @property {number} unlisted_processes
 */

/**
 * @template Row
 * @typedef {{rows: Row[], found: number, skipped: number, page: number, gaps?: string[]}} Page
 */

/**
 * @typedef {object} Finding
 * @property {string[]} nodes
 * @property {string} message
 * @property {string} next_step
 * @property {boolean} is_suspect
 * @property {number | null} age_s
 */

/**
 * @typedef {object} Overview
 * @property {Totals} totals
 * @property {Condition[]} nodes
 * @property {Finding[]} findings
 * @property {number} finding_count
 * @property {boolean} shows_users
 * @property {boolean} takes_tokens
 * @property {number} nodes_with_cards
 * @property {boolean} has_slurm
 * @property {boolean} has_links
 */

/**
 * @typedef {object} Link
 * @property {number} send_bytes_per_s
 * @property {number} receive_bytes_per_s
 * @property {number} latency_us
 * @property {number} loss
 * @property {number} mtu
 * @property {number | null} age_s
 */
/** @typedef {{benchmark: string, own: number, peers: number[]}} Speed */

/**
 * @typedef {object} Detail
 * @property {NodeRow} summary
 * @property {Finding[]} findings
 * @property {CardRow[]} cards
 * @property {Link | null} link
 * @property {Speed[]} speeds
 * @property {number} nodes_with_same_cpu
 * @property {any} report
 */

/** @typedef {{index: number | null, model: string | null}} PickedCard */
/**
 * @typedef {object} Trial
 * @property {string} hostfile
 * @property {string} command
 * @property {string} command_needs
 * @property {{node: string, ranks: number, cards: PickedCard[]}[]} picks
 * @property {number} node_count
 * @property {string} suspects
 */

export {};
