// Figures and untrusted words as text.
/* exported amount, percent, counted, size, duration, clockTime, visible */

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
const amount = (value) => (value < 1000 ? String(Number(value.toFixed(value < 10 ? 1 : 0))) : compact.format(value));

/** @param {number} share */
const percent = (share) => `${amount(100 * share)}%`;

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
const size = (bytes) => (bytes < 1e9 ? `${amount(bytes / 2 ** 20)} MiB` : `${amount(bytes / 2 ** 30)} GiB`);

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1) return `${threeDigits.format(Number((seconds * 1000).toFixed(2)))} ms`;
  if (seconds < 60) return `${amount(seconds)} s`;
  if (seconds < 2 * 3600) return `${amount(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${amount(seconds / 3600)} h` : `${amount(seconds / 86400)} days`;
}

/** @param {number} seconds Since 1970. */
function clockTime(seconds) {
  const time = new Date(1000 * seconds);
  return time.toDateString() === new Date().toDateString() ? time.toLocaleTimeString() : time.toLocaleString();
}

/** Spells out the characters that would act on the text around them. @param {string} text */
function visible(text) {
  const acting = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;
  return text.replace(acting, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
