// Draws each `.chart` from its `data-views`, in the colours of the current theme.
(() => {
  "use strict";
  const color = (name) =>
    getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

  // plotly reads tags and entities in every label. Text from a profile also never goes into a
  // `hovertemplate`, where `%{...}` has a meaning.
  const plain = (text) =>
    text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const clip = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
  const figure = (value, unit) =>
    `${value.toLocaleString("en", { maximumSignificantDigits: 4 })} ${unit}`;

  function axis(title, more) {
    return {
      title: { text: title, standoff: 8, font: { size: 12 } },
      automargin: true,
      gridcolor: color("line"),
      linecolor: color("line"),
      zeroline: false,
      ...more,
    };
  }

  // Positions are numbers, so that labels which look alike, or like dates, stay apart.
  function labelled(title, labels, room, more) {
    const starts = labels.map((label) => (/^[\d:]+–/.test(label) ? label.split("–")[0] : label));
    const every = 2 ** Math.max(0, Math.ceil(Math.log2(labels.length / room)));
    const tickvals = [...labels.keys()].filter((index) => index % every === 0);
    // Profiles' names differ at their ends or their starts, so a long one keeps both.
    const short = (text) => (text.length > 24 ? clip(text, 17) + text.slice(-7) : text);
    const ticktext = tickvals.map((index) => plain(short(starts[index])));
    const range = [-0.5, labels.length - 0.5];
    return axis(title, { tickvals, ticktext, range, showgrid: false, ...more });
  }

  function stack(view, width) {
    const count = view.labels.length;
    const data = view.series.map((one) => ({
      type: "bar",
      name: one.name,
      y: one.values,
      width: count * 10 > width ? 1 : Math.min(0.82, (72 * count) / width),
      marker: { color: color(one.color) },
      hoverinfo: "text",
      hovertext: view.names.map((label, index) =>
        [
          `<b>${view.axis} ${plain(label)}</b>`,
          ...view.series.map((each) => `${each.name}: ${figure(each.values[index], view.unit)}`),
        ].join("<br>"),
      ),
    }));
    const xaxis = labelled(view.axis, view.labels, width / (count > 32 ? 56 : 34));
    return [data, { barmode: "stack", xaxis, yaxis: axis(view.unit, { fixedrange: true }) }];
  }

  function lines(view, width) {
    const data = view.series.map((one) => ({
      type: "scatter",
      mode: one.x.length > 1 ? "lines" : "markers",
      name: one.name,
      x: one.x,
      y: one.y,
      line: { color: color(one.color), width: 1.5, shape: one.shape ?? "hv" },
      fill: one.color === "allocated" ? "tozeroy" : "none",
      fillcolor: `${color(one.color)}26`,
      hovertemplate: `%{y:,.4~r} ${view.unit}`,
    }));
    const line = { color: color("muted"), width: 1, dash: "dot" };
    const shapes = view.marks.map(({ x }) => ({
      type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line,
    }));
    // A mark has a label only if there is room after the last one that has.
    const xs = view.xRange ?? view.series.flatMap((one) => [one.x[0], one.x.at(-1)]);
    const room = ((Math.max(...xs) - Math.min(...xs)) * 70) / width;
    let free = -Infinity;
    const annotations = view.marks
      .filter(({ x }) => {
        if (x < free) return false;
        free = x + room;
        return true;
      })
      .map(({ x, label }) => ({
        x, text: label, yref: "paper", y: 0, xanchor: "left", yanchor: "bottom", showarrow: false,
      }));
    const xaxis = axis(view.xUnit, { showgrid: false, range: view.xRange });
    const yaxis = axis(view.unit, { rangemode: "tozero", fixedrange: true });
    return [data, { xaxis, yaxis, shapes, annotations, hovermode: "x unified" }];
  }

  function cellName(view, index) {
    const line = view.square ? "" : `, ${view.yTitle} ${view.lines[view.y[index]]}`;
    return view.prefix + view.names[index] + line;
  }

  function heat(view, width) {
    const empty = () => view.lines.map(() => view.columns.map(() => null));
    const [z, text, hovertext] = [empty(), empty(), empty()];
    view.values.forEach((value, index) => {
      const [x, y] = [view.x[index], view.y[index]];
      z[y][x] = value;
      text[y][x] = String(Number(Number(value.toFixed(2)).toPrecision(3)));
      hovertext[y][x] = `${plain(cellName(view, index))}<br><b>${figure(value, view.unit)}</b>`;
    });
    const zmin = view.bottom ?? view.values.reduce((a, b) => Math.min(a, b));
    const hasRoom = view.columns.length * 40 < width - 160 && view.lines.length <= 20;
    const gap = view.columns.length * 10 < width ? 2 : 0;
    const trace = {
      type: "heatmap",
      z,
      text: text.map((line) => line.map((one) => one ?? "")),
      texttemplate: hasRoom ? "%{text}" : "",
      textfont: { size: 11 },
      hovertext,
      zmin,
      zmax: view.top ?? view.values.reduce((a, b) => Math.max(a, b), zmin + (view.span ?? 0)),
      xgap: view.square ? gap / 2 : gap,
      ygap: view.square ? gap / 2 : 2,
      hoverinfo: "text",
      hoverongaps: false,
      colorscale: [0, 0.5, 1].map((at, index) => [at, color(`heat-${index}`)]),
      reversescale: Boolean(view.lowIsBad),
      colorbar: { thickness: 10, outlinewidth: 0, ticksuffix: ` ${view.unit}` },
    };
    const rows = view.lines.length;
    const height = view.square ? Math.min(420, 130 + 70 * rows) : Math.min(480, 110 + 30 * rows);
    const frame = { showline: true, mirror: true };
    const xaxis = labelled(view.xTitle, view.columns, width / 50, frame);
    const yaxis = labelled(view.yTitle, view.lines, 16, { ...frame, range: [rows - 0.5, -0.5] });
    return [[trace], { height, xaxis, yaxis, showlegend: false }];
  }

  // Marks one cell of a heat map and writes its value under the chart, for a keyboard or a finger.
  function readCell(chart, index) {
    const { view } = chart;
    const [x, y] = [view.x[index], view.y[index]];
    chart.cell = index;
    const reading = `${cellName(view, index)}: ${figure(view.values[index], view.unit)}`;
    chart.parentElement.querySelector("output").value = reading;
    const line = { color: color("text"), width: 2 };
    return [{ type: "rect", x0: x - 0.5, x1: x + 0.5, y0: y - 0.5, y1: y + 0.5, line }];
  }

  function worstCell({ values, lowIsBad }) {
    return values.indexOf(values.reduce((a, b) => (lowIsBad ? Math.min(a, b) : Math.max(a, b))));
  }

  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

  // Goes to the nearest cell that lies that way. One in the same row or column comes first.
  function moveCell(chart, event) {
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const [right, down] = ARROWS[event.key];
    const { view, cell } = chart;
    let [nearest, least] = [cell, Infinity];
    view.values.forEach((_, index) => {
      const [x, y] = [view.x[index] - view.x[cell], view.y[index] - view.y[cell]];
      const ahead = x * right + y * down;
      const distance = ahead + 1000 * Math.abs(x * down + y * right);
      if (ahead > 0 && distance < least) [nearest, least] = [index, distance];
    });
    Plotly.relayout(chart, { shapes: readCell(chart, nearest) });
  }

  function tapCell(chart, { x, y }) {
    const index = chart.view.x.findIndex((one, at) => one === x && chart.view.y[at] === y);
    if (index >= 0) Plotly.relayout(chart, { shapes: readCell(chart, index) });
  }

  // Made of plain bars, since plotly's own waterfall cannot give one bar another colour.
  function waterfall(view, width) {
    const last = view.values.length - 1;
    const levels = [];
    view.values.slice(0, last).forEach((value) => levels.push((levels.at(-1) ?? 0) + value));
    const [low, high] = [Math.min(...levels), Math.max(...levels)];
    const margin = (high - low) * 0.14;
    // Where there is no room beside the bars, their figures go under their names.
    const narrow = width < 700;
    const tick = (label, index) =>
      narrow ? `${plain(clip(label, 24))}<br><b>${view.texts[index]}</b>` : plain(clip(label, 48));
    const trace = {
      type: "bar",
      orientation: "h",
      x: view.values,
      y: [...view.values.keys()],
      base: view.values.map((_, index) => (index % last ? levels[index - 1] : 0)),
      text: view.texts,
      textposition: narrow ? "none" : "outside",
      textfont: { color: color("text") },
      cliponaxis: false,
      hoverinfo: "text",
      hovertext: view.labels.map((label, index) => `${plain(label)}<br>${view.texts[index]}`),
      marker: { color: view.colors.map(color) },
    };
    const line = { color: color("muted"), width: 1 };
    const shapes = levels.map((x, y) => ({
      type: "line", x0: x, x1: x, y0: y + 0.4, y1: y + 0.6, line,
    }));
    const yaxis = axis("", {
      tickvals: trace.y,
      ticktext: view.labels.map(tick),
      ticklabelstandoff: 8,
      range: [last + 0.6, -0.6],
      showgrid: false,
      fixedrange: true,
    });
    const range = [Math.max(low - margin, Math.min(low, 0)), high + margin];
    const xaxis = axis(view.unit, { range });
    const height = 90 + (narrow ? 38 : 28) * last;
    return [[trace], { height, xaxis, yaxis, shapes, showlegend: false }];
  }

  // One histogram on each row, all on one axis of time. Each is scaled to its own highest bar.
  function histograms(view, width) {
    const data = view.series.flatMap((one, row) => {
      const most = Math.max(...one.calls);
      const tint = color(one.color);
      const outline = one.starts.flatMap((start, index) => {
        const [end, top] = [start + one.width, row - (0.75 * one.calls[index]) / most];
        return [[start, row], [start, top], [end, top], [end, row]];
      });
      const bars = {
        type: "scatter",
        mode: "lines",
        x: outline.map(([x]) => x),
        y: outline.map(([, y]) => y),
        fill: "toself",
        fillcolor: `${tint}99`,
        line: { width: 0 },
        hoverinfo: "skip",
      };
      const marks = {
        type: "scatter",
        mode: "lines+markers",
        x: one.marks,
        y: [row, row, row],
        line: { color: tint, width: 1.5 },
        marker: { color: color("text"), size: [0, 6, 0], opacity: 1, line: { width: 0 } },
        hoverinfo: "text",
        hovertext: [`<b>${plain(one.name)}</b>`, ...one.hover.map(plain)].join("<br>"),
      };
      return [bars, marks];
    });
    const line = { color: color("muted"), width: 1, dash: "dot" };
    const shapes = view.base.map((x) => ({
      type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line,
    }));
    const rows = view.series.length;
    const yaxis = axis("", {
      tickvals: [...view.series.keys()],
      ticktext: view.series.map((one) => plain(clip(one.name, width < 700 ? 16 : 40))),
      ticklabelstandoff: 8,
      range: [rows - 0.7, -0.9],
      fixedrange: true,
    });
    const scale = view.logarithmic ? { type: "log", minorloglabels: "complete" } : {};
    const height = 70 + rows * (rows > 8 ? 32 : 60);
    return [data, { height, xaxis: axis(view.unit, scale), yaxis, shapes, showlegend: false }];
  }

  const kinds = { stack, lines, heat, waterfall, histograms };

  function draw(chart) {
    const chosen = chart.parentElement.querySelector("select")?.selectedIndex ?? 0;
    const view = JSON.parse(chart.dataset.views)[chosen];
    const width = chart.clientWidth;
    const [data, own] = kinds[chart.dataset.kind](view, width);
    const layout = {
      width,
      height: 300,
      margin: { l: 8, r: 8, t: 8, b: 8 },
      paper_bgcolor: color("panel"),
      plot_bgcolor: color("panel"),
      font: { family: getComputedStyle(chart).fontFamily, size: 12, color: color("muted") },
      showlegend: true,
      legend: { orientation: "h", traceorder: "normal", x: 0, y: 1.02, yanchor: "bottom" },
      hoverlabel: {
        align: "left",
        bgcolor: color("panel"),
        bordercolor: color("muted"),
        font: { color: color("text") },
      },
      ...own,
    };
    if (chart.dataset.kind === "heat") {
      chart.view = view;
      layout.shapes = readCell(chart, worstCell(view));
    }
    chart.style.height = `${layout.height}px`;
    return Plotly.react(chart, data, layout, { displayModeBar: false, showTips: false });
  }

  const charts = [...document.querySelectorAll(".chart")];
  const drawAll = () => charts.forEach(draw);
  for (const chart of charts) {
    chart.parentElement.querySelector("select")?.addEventListener("change", () => draw(chart));
  }
  document.addEventListener("themechange", drawAll);
  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(drawAll, 100);
  });
  drawAll();
  for (const chart of charts.filter((one) => one.dataset.kind === "heat")) {
    chart.addEventListener("keydown", (event) => moveCell(chart, event));
    chart.on("plotly_click", ({ points }) => tapCell(chart, points[0]));
  }
})();
