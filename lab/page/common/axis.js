// An axis of time. A *position* on it is a number of ticks, or of milliseconds since 1970. Positions only place things:
// a time that is shown as a value is always the engine's own text.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const MONTH = 31 * DAY;
/** The steps between marks that suit a clock and a calendar, up to a year. */
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14].map((count) => count * DAY),
  ...[1, 2, 3, 6, 12].map((count) => count * MONTH),
];
/** The width of a character of the small monospaced type, in pixels. */
export const CHARACTER_WIDTH = 7.3;

/** @param {string} time */
export const isTicks = (time) => /^-?\d+$/.test(time);

/** @param {string} time */
export const positionOf = (time) => (isTicks(time) ? Number(time) : Date.parse(time));

/** The least of 1, 2, 5, 10, 20 and so on, or of their tenths, that is at least `amount`.
 * @param {number} amount */
export function roundUp(amount) {
  const scale = 10 ** Math.floor(Math.log10(amount));
  return ([1, 2, 5].find((factor) => factor * scale >= amount) ?? 10) * scale;
}

/** @type {Map<string, Intl.DateTimeFormat>} */
const formats = new Map();

/** How far a zone's clocks are ahead of UTC at a position, to the minute.
 * @param {string} timeZone @param {number} position */
function offsetAt(timeZone, position) {
  let name = timeZone;
  if (/^[A-Za-z]/.test(timeZone) && !/^(UTC|Z)([+-]|$)/i.test(timeZone)) {
    if (!formats.has(timeZone))
      formats.set(timeZone, new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" }));
    name = formats.get(timeZone)?.format(position) ?? "";
  }
  const [, sign, hours, minutes = 0] = /([+-])(\d\d?):?(\d\d)?/.exec(name) ?? [];
  return sign ? Number(`${sign}1`) * (Number(hours) * HOUR + Number(minutes) * MINUTE) : 0;
}

export class Axis {
  /** @param {number} from @param {number} to @param {number} width In pixels. @param {string | null} zone Null for ticks. */
  constructor(from, to, width, zone) {
    this.from = from;
    this.to = Math.max(to, from + 1);
    this.width = width;
    this.zone = zone;
    this.perPixel = (this.to - from) / width;
    const digits = Math.max(String(Math.round(from)).length, String(Math.round(to)).length);
    /** The distance between two marks. */
    this.step = this.stepOf(this.perPixel * (zone ? 92 : Math.max(56, digits * CHARACTER_WIDTH + 24)));
    /** The smallest move of something that is dragged. */
    this.fineStep = Math.min(this.stepOf(this.perPixel * 4), zone ? DAY : Infinity);
  }

  /** @param {number} least */
  stepOf(least) {
    if (!this.zone) return roundUp(Math.max(1, least));
    return STEPS.find((step) => step >= least) ?? roundUp(least / (12 * MONTH)) * 12 * MONTH;
  }

  /** @param {number} position */
  x(position) {
    return (position - this.from) / this.perPixel;
  }

  /** @param {number} position */
  offset(position) {
    return this.zone ? offsetAt(this.zone, position) : 0;
  }

  /** The nearest position that is a round time.
   * @param {number} position */
  snap(position) {
    const offset = this.offset(position);
    return Math.round((position + offset) / this.fineStep) * this.fineStep - offset;
  }

  /** A position as a time that the engine reads.
   * @param {number} position */
  text(position) {
    if (!this.zone) return BigInt(Math.round(position)).toString();
    const offset = this.offset(position);
    const local = new Date(position + offset).toISOString().replace(/(\.000)?Z$/, "");
    return offset
      ? `${local}${offset < 0 ? "-" : "+"}${new Date(Math.abs(offset)).toISOString().slice(11, 16)}`
      : `${local}Z`;
  }

  /** The round times in view, as the zone's clocks show them. */
  roundTimes() {
    const first = this.from + this.offset(this.from);
    const length = Math.ceil((this.to - this.from) / this.step) + 3;
    if (!this.zone || this.step < MONTH) {
      return Array.from({ length }, (_, index) => (Math.floor(first / this.step) + index) * this.step);
    }
    const months = this.step / MONTH;
    const date = new Date(first);
    const firstMonth = Math.floor((date.getUTCFullYear() * 12 + date.getUTCMonth()) / months) * months;
    return Array.from({ length }, (_, index) => new Date(0).setUTCFullYear(0, firstMonth + index * months, 1));
  }

  /** The marks whose labels fit whole. A time of day has its `date` wherever that changes. */
  marks() {
    const marks = [];
    let lastDate = "";
    for (const local of this.roundTimes()) {
      const x = this.x(local - this.offset(local - this.offset(local)));
      let label = this.zone ? "" : this.text(local);
      let date = "";
      if (this.zone) {
        const [day, clock] = new Date(local).toISOString().split("T");
        if (this.step >= DAY) label = this.step >= MONTH ? day.slice(0, -3) : day;
        else label = clock.slice(0, this.step >= MINUTE ? 5 : this.step >= SECOND ? 8 : 12);
        if (this.step < DAY && day !== lastDate) date = day;
      }
      const half = (Math.max(label.length, date.length) * CHARACTER_WIDTH) / 2;
      if (x < half || x > this.width - half) continue;
      lastDate = date || lastDate;
      marks.push({ x, label, date });
    }
    return marks;
  }
}
