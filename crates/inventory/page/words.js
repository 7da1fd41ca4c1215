// Puts counts, times and codes into words.

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/**
 * Turns a code such as `OutsideWindow` into "outside window".
 * @param {string} code
 */
export const spaced = (code) => code.replace(/(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase();

/**
 * Turns a message of the API, which starts in lower case and has no full stop, into a sentence.
 * @param {string} message
 */
export const sentence = (message) => message.charAt(0).toUpperCase() + message.slice(1).replace(/\.?$/, ".");

/**
 * Formats a duration with at most two units, such as "45s", "12m" or "3h20m".
 * @param {number} milliseconds
 */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.round(seconds / 60);
  if (minutes < 60) return `${minutes}m`;
  const hours = Math.floor(minutes / 60);
  if (hours < 48) return minutes % 60 ? `${hours}h${minutes % 60}m` : `${hours}h`;
  return hours % 24 ? `${Math.floor(hours / 24)}d${hours % 24}h` : `${hours / 24}d`;
}

/**
 * Formats a time in the browser's time zone. The date is left out if it is today's.
 * @param {string} timestamp A time in RFC 3339. Any other text is returned as it is.
 */
export function clockTime(timestamp) {
  const time = new Date(timestamp);
  if (Number.isNaN(time.getTime())) return timestamp;
  const clock = time.toLocaleTimeString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  if (time.toDateString() === new Date().toDateString()) return clock;
  return `${time.toLocaleDateString("en", { month: "short", day: "numeric" })} ${clock}`;
}

/** The current time of day, to the second. */
export const timeNow = () => new Date().toLocaleTimeString("en", { hourCycle: "h23" });
