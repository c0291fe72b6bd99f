// Times are seconds from the run's beginning. With a calendar they are shown as dates, in its zone.

const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const DAY = 86400;
const STEPS = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, DAY / 2, DAY, 2 * DAY, 7 * DAY, 14 * DAY];
let calendar = null;
let offsets = null;

export function setCalendar(given) {
  if (given && given.zone !== calendar?.zone) {
    offsets = new Intl.DateTimeFormat("en-US", { timeZone: given.zone, timeZoneName: "longOffset" });
  }
  calendar = given ?? null;
}

export const zone = () => calendar?.zone;

function offsetAt(unix) {
  const [, sign, hours = 0, minutes = 0, rest = 0] = offsets.format(unix * 1000).match(/GMT([+-])?(\d+)?:?(\d+)?:?(\d+)?/);
  return (sign === "-" ? -1 : 1) * (hours * 3600 + minutes * 60 + Number(rest));
}

// What the zone's clocks show, as seconds that can be read as if they were UTC.
const toWall = (time) => calendar.epoch + time + offsetAt(calendar.epoch + time);
const fromWall = (wall) => wall - offsetAt(wall - offsetAt(wall)) - calendar.epoch;
const iso = (wall) => new Date(Math.round(wall * 1000)).toISOString();
const dayOf = (text) => `${Number(text.slice(8, 10))} ${MONTHS[text.slice(5, 7) - 1]}`;
const isDate = (time) => calendar && Math.abs(calendar.epoch + time) < 2e11;

export const toLocal = (time) => (isDate(time) ? iso(toWall(time)).slice(0, 19) : "");
export const fromLocal = (text) => fromWall(Date.parse(`${text}Z`) / 1000);

// For a column whose heading names the unit or the zone.
export function stamp(time) {
  if (!isDate(time)) return time.toFixed(3);
  const text = iso(toWall(time));
  return `${dayOf(text)} ${text.slice(11, 23).replace(".000", "")}`;
}

export const when = (time) => (isDate(time) ? stamp(time) : `${stamp(time)} s`);

// With the offset, since an hour comes twice when summer time ends.
export function inFull(time) {
  if (!isDate(time)) return when(time);
  return `${iso(toWall(time)).slice(0, 23).replace("T", " ")} ${offsets.format((calendar.epoch + time) * 1000).split(" ").at(-1)}`;
}

// Round local times between two times, each with its label. Nothing if there is no calendar, or under a few seconds.
export function dateTicks(low, high, most) {
  if (!isDate(low) || !isDate(high) || high - low < 3) return null;
  const step = STEPS.find((it) => (high - low) / it <= most);
  const walls = [];
  if (step) {
    for (let wall = Math.ceil(toWall(low) / step) * step; wall <= toWall(high); wall += step) walls.push(wall);
  } else {
    const months = [1, 2, 3, 6, 12].find((it) => (high - low) / (it * 30 * DAY) <= most) ?? 12 * Math.ceil((high - low) / (365 * DAY) / most);
    const year = Number(toLocal(low).slice(0, 4));
    for (let month = 0; Date.UTC(year, month) / 1000 <= toWall(high); month += months) walls.push(Date.UTC(year, month) / 1000);
  }
  const label = (text, index) => {
    if (!step) return `${MONTHS[text.slice(5, 7) - 1]} ${text.slice(0, 4)}`;
    const clock = text.slice(11, step < 60 ? 19 : 16);
    return text.includes("T00:00:00") ? dayOf(text) : index ? clock : `${dayOf(text)} ${clock}`;
  };
  return walls.filter((wall) => fromWall(wall) >= low).map((wall, index) => [fromWall(wall), label(iso(wall), index)]);
}
