// The timeline of one step. It draws only what is in view, and merges spans that are thinner than a pixel.

function formatTime(nanoseconds, digits = 3) {
  const [size, unit] = [[1e9, 's'], [1e6, 'ms'], [1e3, 'us']].find(([each]) => nanoseconds >= each) ?? [1, 'ns'];
  return nanoseconds === 0 ? '0' : `${Number((nanoseconds / size).toPrecision(digits))} ${unit}`;
}

class Timeline {
  static ROW = 19;
  static SHORTEST_VIEW = 200;  // Nanoseconds.
  static MOST_ARROWS = 60;     // Of each sort. With more in view, only a chosen span has them.

  constructor(figure) {
    const items = (list) => [...figure.querySelectorAll(`.${list} li`)];
    this.svg = figure.querySelector('svg');
    this.totals = figure.querySelector('.totals');
    this.search = figure.querySelector('input');
    this.duration = Math.max(1, Number(figure.dataset.duration));
    this.names = items('names').map((item) => item.textContent);
    this.lines = items('lines').map((item) => ({label: item.textContent, colour: item.className}));
    this.used = new Set();
    this.tracks = items('tracks').map((item) => {
      const rows = [];
      let start = 0;
      for (const fields of (item.dataset.spans ?? '').split(' ').filter(Boolean)) {
        const [gap, duration, depth, line, name, note = 0, ...rest] = fields.split(',').map(Number);
        const span = {start: start += gap, duration, line, name, note, arrows: []};
        while (rest.length) {
          const [track, from, lead, toEnd] = rest.splice(0, 4);
          span.arrows.push({track, depth: from, time: start - lead, toEnd});
        }
        (rows[depth] ??= []).push(span);
        this.used.add(line);
      }
      return {name: item.textContent, rows: rows.filter(Boolean), depths: Object.keys(rows).map(Number)};
    });
    this.ruler = document.createElement('canvas').getContext('2d');
    this.ruler.font = `12px ${getComputedStyle(this.svg).fontFamily}`;
    this.from = 0;
    this.length = this.duration;
    this.draw();
  }

  // Shows `length` nanoseconds from `from`, as far as the step allows.
  view(from, length) {
    this.length = Math.min(this.duration, Math.max(Timeline.SHORTEST_VIEW, length));
    this.from = Math.max(0, Math.min(this.duration - this.length, from));
    this.frame ||= requestAnimationFrame(() => this.draw());
  }

  // The point `share` of the way across stays where it is.
  zoom(factor, share = 0.5) {
    const length = Math.min(this.duration, Math.max(Timeline.SHORTEST_VIEW, this.length * factor));
    this.view(this.from + share * (this.length - length), length);
  }

  pan(pixels) { this.view(this.from + pixels / this.width * this.length, this.length); }

  timeAt(share) { return Math.max(0, Math.min(this.duration, this.from + share * this.length)); }

  pixel(time) { return Math.max(0, Math.min(this.width, (time - this.from) / this.length * this.width)); }

  add(tag, attributes, text) {
    const node = this.drawing.appendChild(document.createElementNS(this.svg.namespaceURI, tag));
    for (const name in attributes) node.setAttribute(name, attributes[name]);
    if (text) node.textContent = text;
    return node;
  }

  // As much of `text` as fits, or nothing.
  shorten(text, room) {
    const fits = (each) => this.ruler.measureText(each).width <= room;
    if (fits(text)) return text;
    const letters = [...text].slice(0, room / 4);
    while (letters.length > 2 && !fits(`${letters.join('')}…`)) letters.length = Math.floor(letters.length * 0.9);
    return letters.length > 2 ? `${letters.join('')}…` : '';
  }

  drawLegend() {
    let [x, y] = [0, 4];
    this.lines.forEach(({label, colour}, line) => {
      if (!this.used.has(line)) return;
      const width = 20 + this.ruler.measureText(label).width;
      if (x + width > this.width) [x, y] = [0, y + Timeline.ROW];
      this.add('rect', {class: `solid ${colour}`, x: x + 3, y: y + 1, width: 10, height: 10});
      this.add('text', {class: 'key', x: x + 20, y: y + 10}, label);
      x += width + 16;
    });
    return y + Timeline.ROW + 6;
  }

  drawAxis(top, bottom) {
    const least = this.length / this.width * 110;
    const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
    for (let tick = Math.ceil(this.from / step); tick * step < this.from + this.length; ++tick) {
      const x = this.pixel(tick * step);
      const label = formatTime(tick * step, 12);
      this.add('path', {class: 'grid', d: `M${x} ${top}V${bottom}`});
      if (x + 4 + this.ruler.measureText(label).width < this.width) {
        this.add('text', {class: 'tick', x: x + 4, y: top + 12}, label);
      }
    }
  }

  // Spans in view, with each run of thin ones as a block that takes after its longest.
  blocksOf(row, matches) {
    const blocks = [];
    for (const span of row) {
      if (span.start > this.from + this.length) break;
      if (span.start + span.duration < this.from) continue;
      const [left, right] = [this.pixel(span.start), this.pixel(span.start + span.duration)];
      const last = blocks.at(-1);
      const match = matches[span.name];
      if (last && right - last.left < 1.5) {
        if (match > last.match || (match === last.match && span.duration > last.span.duration)) last.span = span;
        Object.assign(last, {right, match: match || last.match, count: last.count + 1});
      } else {
        blocks.push({left, right, span, match, count: 1});
      }
    }
    return blocks;
  }

  drawBlock({left, right, span, match, count}, y) {
    const name = this.names[span.name];
    const colour = this.lines[span.line]?.colour ?? 'phase';
    const width = right - left;
    const tip = `${name}\nlasts\t${formatTime(span.duration)}\nstarts at\t${formatTime(span.start, 6)}` +
        this.names[span.note].replaceAll('; ', '\n').replaceAll(': ', '\t').replace(/^./, '\n$&');
    const node = this.add('rect', {
      class: `span ${colour}${match ? '' : ' faded'}`,
      x: left.toFixed(2), y, width: (width > 4 ? width - 1 : Math.max(width, 1)).toFixed(2), height: Timeline.ROW - 1,
      'data-tip': count > 1 ? `${tip}\nand ${count - 1} more; zoom in to see them` : tip,
    });
    node.span = span;
    const label = width > 30 && match && this.shorten(name.replace(/^(aten::|autograd: )/, ''), width - 8);
    if (label) this.add('text', {class: `on ${colour}`, x: (left + 4).toFixed(2), y: y + 13}, label);
  }

  // Whether the arrow belongs to the chosen span, or starts inside it.
  isChosen({arrow, span}) {
    const {chosen} = this;
    return chosen && (span === chosen || (arrow.time >= chosen.start && arrow.time <= chosen.start + chosen.duration &&
                                          this.tracks[arrow.track].rows.some((row) => row.includes(chosen))));
  }

  drawArrows() {
    const middle = (track, row) => track.top + (row + 0.5) * Timeline.ROW;
    const inView = (time) => time >= this.from && time <= this.from + this.length;
    const all = this.tracks.flatMap((track) => track.rows.flatMap((row, depth) => row.flatMap((span) => span.arrows.map(
        (arrow) => ({arrow, span, y: middle(track, depth), end: span.start + arrow.toEnd * span.duration})))));
    for (const toEnd of [0, 1]) {
      const seen = all.filter(({arrow, end}) => arrow.toEnd === toEnd && (inView(end) || inView(arrow.time)));
      const few = !this.chosen && seen.length <= Timeline.MOST_ARROWS;
      for (const {arrow, y, end} of few ? seen : seen.filter((each) => this.isChosen(each))) {
        const source = this.tracks[arrow.track];
        const row = Math.max(0, source.depths.findLastIndex((depth) => depth <= arrow.depth));
        const [x0, x1] = [arrow.time, end].map((time) => (time - this.from) / this.length * this.width);
        const angle = Math.atan2(y - middle(source, row), x1 - x0);
        const barb = (turn) => `M${x1} ${y}l${-6 * Math.cos(angle + turn)} ${-6 * Math.sin(angle + turn)}`;
        this.add('path', {class: 'arrow', d: `M${x0} ${middle(source, row)}L${x1} ${y}${barb(0.45)}${barb(-0.45)}`});
      }
    }
  }

  // Marks the time between two points, and lists what each track does in it, without the spans' children.
  select(...ends) {
    this.selection = ends.length ? ends.sort((a, b) => a - b) : null;
    this.totals.replaceChildren();
    this.pan(0);
    if (!this.selection) return;
    const [from, to] = this.selection;
    const inside = (span) => Math.max(0, Math.min(to, span.start + span.duration) - Math.max(from, span.start));
    make(this.totals, 'p', `${formatTime(to - from)} from ${formatTime(from, 6)}, by self time of the spans drawn:`);
    const brief = (name) => this.shorten(this.names[name], 280);
    const list = make(this.totals, 'dl');
    for (const {name, rows} of this.tracks) {
      const sums = new Map();
      const add = (span, time) => sums.set(span.name, (sums.get(span.name) ?? 0) + time);
      rows.forEach((row, depth) => {
        let at = 0;
        for (const span of row.filter(inside)) {
          add(span, inside(span));
          const above = rows[depth - 1] ?? [];
          while (at < above.length && above[at].start + above[at].duration <= span.start) ++at;
          if (above[at]?.start <= span.start) add(above[at], -inside(span));
        }
      });
      const largest = [...sums].filter(([, time]) => time > 0).sort((a, b) => b[1] - a[1]).slice(0, 4);
      if (!largest.length) continue;
      make(list, 'dt', name);
      make(list, 'dd', largest.map(([each, time]) => `${brief(each)} ${formatTime(time)}`).join(' · '));
    }
  }

  draw() {
    this.frame = 0;
    this.width = Math.max(200, this.svg.clientWidth);
    this.drawing = document.createDocumentFragment();
    const wanted = this.search.value.trim().toLowerCase();
    const matches = this.names.map((name) => name.toLowerCase().includes(wanted));
    const top = this.drawLegend();
    const heightOf = (track) => 22 + track.rows.length * Timeline.ROW;
    let y = top + 18;
    this.drawAxis(top, this.tracks.reduce((sum, track) => sum + heightOf(track), y));
    for (const track of this.tracks) {
      this.add('text', {class: 'key halo', x: 2, y: y + 16}, this.shorten(track.name, this.width - 4));
      track.top = y + 22;
      track.rows.forEach((row, depth) => {
        for (const block of this.blocksOf(row, matches)) this.drawBlock(block, track.top + depth * Timeline.ROW);
      });
      y += heightOf(track);
    }
    this.drawArrows();
    if (this.selection) {
      const [left, right] = this.selection.map((time) => this.pixel(time));
      this.add('rect', {class: 'selection', x: left, y: top, width: Math.max(1, right - left), height: y - top});
    }
    this.svg.setAttribute('viewBox', `0 0 ${this.width} ${y + 2}`);
    this.svg.replaceChildren(this.drawing);
  }
}

for (const figure of document.querySelectorAll('figure.timeline')) {
  const timeline = new Timeline(figure);
  const {svg} = timeline;
  const shareAt = (x) => (x - svg.getBoundingClientRect().left) / timeline.width;
  new ResizeObserver(() => timeline.pan(0)).observe(figure);
  timeline.search.addEventListener('input', () => timeline.pan(0));
  for (const button of figure.querySelectorAll('[data-zoom]')) {
    button.addEventListener('click', () => timeline.zoom(Number(button.dataset.zoom)));
  }

  for (const link of document.querySelectorAll('a[data-span]')) {
    link.addEventListener('click', () => {
      const [start, duration] = link.dataset.span.split(',');
      // Clocks that count from the epoch have more digits than a Number holds.
      const [from, length] = [Number(BigInt(start) - BigInt(figure.dataset.origin)), Number(duration)];
      timeline.view(from - length, 3 * length);
      timeline.select(from, from + length);
    });
  }

  svg.addEventListener('wheel', (event) => {
    const zooming = event.ctrlKey || event.metaKey;
    if (!zooming && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    // A wheel's notch is far larger than a step of a touchpad's pinch.
    if (zooming) timeline.zoom(Math.exp(Math.max(-40, Math.min(40, event.deltaY)) / 100), shareAt(event.clientX));
    else timeline.pan(event.deltaX);
  }, {passive: false});

  svg.addEventListener('dblclick', ({clientX, clientY}) => {
    const span = document.elementFromPoint(clientX, clientY)?.span;
    if (span) timeline.view(span.start - span.duration * 0.05, span.duration * 1.1);
    else timeline.zoom(0.5, shareAt(clientX));
  });

  svg.addEventListener('keydown', (event) => {
    const key = event.key.toLowerCase();
    const factor = {w: 0.7, '+': 0.7, s: 1 / 0.7, '-': 1 / 0.7}[key];
    const pixels = {a: -80, arrowleft: -80, d: 80, arrowright: 80}[key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(factor || pixels)) return;
    event.preventDefault();
    if (factor) timeline.zoom(factor);
    else timeline.pan(pixels);
  });

  // One pointer pans, or selects a range with Shift held; two pinch.
  const held = new Map();
  let press = null;
  svg.addEventListener('pointerdown', ({pointerId, clientX, shiftKey, target}) => {
    held.set(pointerId, clientX);
    press = {x: clientX, selects: shiftKey, time: timeline.timeAt(shareAt(clientX)), span: target.span};
  });
  for (const name of ['pointerup', 'pointercancel']) {
    addEventListener(name, ({pointerId, clientX}) => {
      if (!held.delete(pointerId) || name !== 'pointerup' || Math.abs(clientX - press.x) > 3) return;
      const changes = timeline.selection || press.span !== timeline.chosen;
      timeline.chosen = press.span;
      if (changes) timeline.select();
    });
  }
  addEventListener('pointermove', ({pointerId, clientX}) => {
    const before = held.get(pointerId);
    if (before === undefined) return;
    held.set(pointerId, clientX);
    svg.setPointerCapture(pointerId);  // The span under the pointer is about to be replaced.
    const other = [...held].find(([id]) => id !== pointerId)?.[1];
    const apart = (x) => Math.max(20, Math.abs(x - other));
    if (press.selects) timeline.select(press.time, timeline.timeAt(shareAt(clientX)));
    else if (other === undefined) timeline.pan(before - clientX);
    else timeline.zoom(apart(before) / apart(clientX), shareAt(other));
  });
}
