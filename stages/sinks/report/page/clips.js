
// Clips: small timelines to zoom and pan. clip_data.py describes their data. Times are nanoseconds.
(() => {
  "use strict";
  const UNITS = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]];
  const NESTING = ["op", "api"];
  const SHORTEST_VIEW = 200;
  const NAMED_WIDTH = 24;
  const TICK_WIDTH = 110;

  const unitFor = (time) => UNITS.find(([, size]) => Math.abs(time) >= size) ?? UNITS.at(-1);

  function timeText(time) {
    const [sign, size] = unitFor(time);
    return `${(time / size).toFixed(sign === "µs" ? 1 : 2)} ${sign}`;
  }

  // Text is only ever set as `textContent`, so that a name from a profile is never markup.
  function add(parent, tag, className = "", textContent = "") {
    return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
  }

  // Each slice takes the first row that is free. On a device, merged blocks lie under the first.
  function stack(slices, nests) {
    const ends = [];
    for (const slice of slices) {
      if (slice.count > 1 && !nests) continue;
      const free = ends.findIndex((end) => end <= slice.start);
      slice.row = free < 0 ? ends.length : free;
      ends[slice.row] = slice.start + slice.duration;
    }
    return Math.max(ends.length, 1);
  }

  const hasOnlyStates = (part) => part.lanes.every((one) => ["segment", "path"].includes(one.category));

  class Clip {
    constructor(figure) {
      const { start, end, parts, texts } = JSON.parse(figure.dataset.clip);
      Object.assign(this, { figure, start, end, from: start, until: end, lanes: [], marks: [] });
      this.area = figure.querySelector(".clip-lanes");
      const ruler = add(this.area, "div", "clip-lane");
      add(ruler, "span");
      this.axis = add(ruler, "div", "clip-axis");
      this.slices = new WeakMap();
      for (const part of parts) this.addPart(part, texts, parts.every(hasOnlyStates));
      this.tip = Object.assign(add(this.area, "div", "clip-tip"), { hidden: true });
      this.listen();
    }

    // In a chart of states alone, a part has no heading, and its label stands beside its states.
    addPart(part, texts, isCompact) {
      const box = add(this.area, "div", "clip-part");
      if (!isCompact || part.marks.length) add(box, "h4", "", part.label);
      for (const lane of part.lanes) {
        const slices = lane.slices.map(([start, duration, name, detail, color, count, chosen]) => ({
          ...{ start, duration, count, chosen, row: 0, lane: this.lanes.length },
          ...{ name: texts[name], detail: texts[detail], color: texts[color] },
        }));
        const line = add(box, "div", "clip-lane");
        const label = isCompact && lane.category === "segment" ? part.label : lane.label;
        add(line, "span", "", label).title = label;
        const track = add(line, "div", `clip-track ${lane.category}`);
        track.style.height = `calc(${stack(slices, NESTING.includes(lane.category))} * var(--clip-row))`;
        this.lanes.push({ label: `${part.label}, ${lane.label}`, track, slices });
      }
      const layer = add(box, "div", "clip-marks");
      for (const [index, [start, duration]] of part.marks.entries()) {
        const element = add(layer, "div", "clip-mark");
        if (index === 0) add(element, "b", "", part.lost);
        this.marks.push({ start, duration, element });
      }
    }

    // Returns the width in pixels. What is out of view is cut off, so that a name stays readable.
    place({ start, duration, element }, width) {
      const length = this.until - this.from;
      const left = Math.max((start - this.from) / length, -0.01);
      const right = Math.min((start + duration - this.from) / length, 1.01);
      element.hidden = right < 0 || left > 1;
      if (element.hidden) return 0;
      element.style.left = `${100 * left}%`;
      element.style.width = `${100 * (right - left)}%`;
      element.style.textIndent = left < 0 ? `${3 - left * width}px` : "";
      return (right - left) * width;
    }

    elementOf(slice) {
      const element = add(this.lanes[slice.lane].track, "div", "clip-slice");
      element.classList.toggle("merged", slice.count > 1);
      element.classList.toggle("chosen", Boolean(slice.chosen));
      element.style.setProperty("--row", slice.row);
      element.style.setProperty("--color", `var(--${slice.color})`);
      this.slices.set(element, slice);
      return element;
    }

    draw() {
      const width = this.axis.clientWidth;
      if (!width) return;
      for (const slice of this.lanes.flatMap((lane) => lane.slices)) {
        slice.element ??= this.elementOf(slice);
        const pixels = this.place(slice, width);
        const text = pixels >= NAMED_WIDTH && slice.count === 1 ? slice.name : "";
        if (slice.element.textContent !== text) slice.element.textContent = text;
        slice.element.classList.toggle("wide", pixels >= 4);
      }
      for (const mark of this.marks) this.place(mark, width);
      this.drawAxis(width);
    }

    drawAxis(width) {
      const length = this.until - this.from;
      const least = (length * TICK_WIDTH) / width;
      const power = 10 ** Math.floor(Math.log10(least));
      const step = [1, 2, 5, 10].map((one) => one * power).find((one) => one >= least);
      const [sign, size] = unitFor(Math.max(-this.from, this.until));
      const digits = Math.max(0, Math.ceil(-Math.log10(step / size) - 1e-9));
      this.axis.replaceChildren();
      for (let tick = Math.ceil(this.from / step); tick * step < this.until; tick++) {
        const label = add(this.axis, "span", "", `${((tick * step) / size).toFixed(digits)} ${sign}`);
        label.style.left = `${(100 * (tick * step - this.from)) / length}%`;
      }
    }

    show(from, length) {
      this.from = Math.max(this.start, Math.min(from, this.end - length));
      this.until = this.from + length;
      this.draw();
    }

    // `fixed` is the time that stays where it is. A factor of 0 shows the whole clip.
    zoom(factor, fixed = this.focusTime()) {
      const whole = this.end - this.start;
      const before = this.until - this.from;
      const length = factor ? Math.min(whole, Math.max(SHORTEST_VIEW, before * factor)) : whole;
      this.show(fixed - ((fixed - this.from) * length) / before, length);
    }

    pan(share) {
      const length = this.until - this.from;
      this.show(this.from + share * length, length);
    }

    focusTime() {
      const middle = this.current && this.current.start + this.current.duration / 2;
      return middle > this.from && middle < this.until ? middle : (this.from + this.until) / 2;
    }

    describe({ name, detail, count, duration, start }) {
      const what = count > 1 ? `${count} ${this.figure.dataset.short} (${name}, …)` : name;
      return [what, detail, `${timeText(duration)} @ ${timeText(start)}`].filter(Boolean).join(" · ");
    }

    select(slice) {
      if (!slice) return;
      this.current = slice;
      const length = this.until - this.from;
      const isOut = slice.start >= this.until || slice.start + slice.duration <= this.from;
      if (isOut || !slice.element) this.show(slice.start - length / 2, length);
      this.area.querySelector(".current")?.classList.remove("current");
      slice.element.classList.add("current");
      const reading = `${this.lanes[slice.lane].label}: ${this.describe(slice)}`;
      this.figure.querySelector("output").value = reading;
    }

    // Moves within a lane, or to the nearest slice of the next one.
    move(along, across) {
      if (!this.current) {
        const all = this.lanes.flatMap((lane) => lane.slices);
        return this.select(all.find((one) => one.chosen) ?? all[0]);
      }
      const slices = this.lanes[this.current.lane + across]?.slices;
      if (!across) return this.select(slices[slices.indexOf(this.current) + along]);
      const time = this.focusTime();
      const distance = (one) => Math.max(one.start - time, time - one.start - one.duration, 0);
      return this.select(slices?.reduce((best, one) => (distance(one) <= distance(best) ? one : best)));
    }

    press(event) {
      const sideways = (way) => (event.shiftKey ? this.pan(way / 4) : this.move(way, 0));
      const action = {
        ArrowLeft: () => sideways(-1),
        ArrowRight: () => sideways(1),
        ArrowUp: () => this.move(0, -1),
        ArrowDown: () => this.move(0, 1),
        "+": () => this.zoom(0.5),
        "=": () => this.zoom(0.5),
        "-": () => this.zoom(2),
        0: () => this.zoom(0),
      }[event.key];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    }

    point(event) {
      const slice = this.slices.get(event.target);
      this.tip.hidden = !slice || Boolean(event.buttons);
      if (event.buttons && this.dragged !== undefined) {
        this.pan((this.dragged - event.clientX) / this.axis.clientWidth);
        this.dragged = event.clientX;
      } else if (slice) {
        const box = this.area.getBoundingClientRect();
        const x = event.clientX - box.left;
        const isLeft = x < box.width / 2;
        this.tip.textContent = this.describe(slice);
        this.tip.style.top = `${event.clientY - box.top + 16}px`;
        this.tip.style.left = isLeft ? `${x}px` : "";
        this.tip.style.right = isLeft ? "" : `${box.width - x}px`;
      }
    }

    timeAt({ clientX }) {
      const box = this.axis.getBoundingClientRect();
      return this.from + Math.max((clientX - box.left) / box.width, 0) * (this.until - this.from);
    }

    listen() {
      const on = (type, act) => this.area.addEventListener(type, act, { passive: false });
      on("keydown", (event) => this.press(event));
      on("pointermove", (event) => this.point(event));
      on("pointerdown", (event) => {
        this.dragged = event.clientX;
        this.select(this.slices.get(event.target));
      });
      on("pointerleave", () => {
        this.tip.hidden = true;
        this.dragged = undefined;
      });
      on("dblclick", (event) => this.zoom(0.25, this.timeAt(event)));
      // The wheel alone scrolls the page.
      on("wheel", (event) => {
        if (!event.ctrlKey && !event.metaKey) return;
        event.preventDefault();
        this.zoom(2 ** Math.max(-0.5, Math.min(event.deltaY / 100, 0.5)), this.timeAt(event));
      });
      for (const button of this.figure.querySelectorAll("[data-zoom]")) {
        button.addEventListener("click", () => this.zoom(Number(button.dataset.zoom)));
      }
    }
  }

  const clips = new Map();

  // A clip has its height at once, so that links land right, and its slices once it is in view.
  function clipOf(figure) {
    if (!clips.has(figure)) {
      const clip = new Clip(figure);
      clips.set(figure, clip);
      const whenSeen = new IntersectionObserver((entries) => {
        if (!entries.some((one) => one.isIntersecting)) return;
        new ResizeObserver(() => clip.draw()).observe(clip.axis);
        whenSeen.disconnect();
      });
      whenSeen.observe(figure);
    }
    return clips.get(figure);
  }

  // A finding shows one clip at a time.
  function toggle(opener) {
    const opens = opener.ariaExpanded !== "true";
    for (const one of opener.closest(".finding").querySelectorAll(".clip-opener")) {
      const figure = document.getElementById(one.getAttribute("aria-controls"));
      figure.hidden = !(opens && one === opener);
      one.ariaExpanded = String(!figure.hidden);
      if (figure.hidden) continue;
      const clip = clipOf(figure);
      clip.draw();
      clip.area.focus({ preventScroll: true });
      figure.scrollIntoView({ block: "nearest" });
    }
    if (!opens) opener.focus();
  }

  document.addEventListener("click", ({ target }) => target.matches(".clip-opener") && toggle(target));
  document.addEventListener("keydown", ({ key, target }) => {
    const id = key === "Escape" && target.closest(".clip")?.id;
    if (id) toggle(document.querySelector(`.clip-opener[aria-controls="${id}"]`));
  });
  document.addEventListener("DOMContentLoaded", () => {
    document.querySelectorAll(".clip:not([hidden])").forEach(clipOf);
  });
})();
