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
      line: { color: color(one.color), width: 1.5, shape: "hv" },
      fill: one.color === "allocated" ? "tozeroy" : "none",
      fillcolor: `${color(one.color)}26`,
      hovertemplate: `%{y:,.4~r} ${view.unit}`,
    }));
    const line = { color: color("muted"), width: 1, dash: "dot" };
    const shapes = view.marks.map(({ x }) => ({
      type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line,
    }));
    const every = Math.ceil((view.marks.length * 80) / width);
    const annotations = view.marks
      .filter((_, index) => index % every === 0)
      .map(({ x, label }) => ({
        x, text: label, yref: "paper", y: 0, xanchor: "left", yanchor: "bottom", showarrow: false,
      }));
    const xaxis = axis(view.xUnit, { showgrid: false });
    const yaxis = axis(view.unit, { rangemode: "tozero", fixedrange: true });
    return [data, { xaxis, yaxis, shapes, annotations, hovermode: "x unified" }];
  }

  function heat(view, width) {
    const empty = () => view.lines.map(() => view.columns.map(() => null));
    const [z, text] = [empty(), empty()];
    view.values.forEach((value, index) => {
      const [x, y] = [view.x[index], view.y[index]];
      const line = view.square ? "" : `, ${view.yTitle} ${plain(view.lines[y])}`;
      z[y][x] = value;
      const whose = view.prefix + plain(view.names[index]);
      text[y][x] = `${whose}${line}<br><b>${figure(value, view.unit)}</b>`;
    });
    const zmin = view.bottom ?? view.values.reduce((a, b) => Math.min(a, b));
    const gap = view.columns.length * 10 < width ? 2 : 0;
    const trace = {
      type: "heatmap",
      z,
      text,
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
      type: "waterfall",
      orientation: "h",
      x: view.values,
      y: [...view.values.keys()],
      measure: view.values.map((_, index) => (index % last ? "relative" : "absolute")),
      text: view.texts,
      textposition: narrow ? "none" : "outside",
      textfont: { color: color("text") },
      cliponaxis: false,
      hoverinfo: "text",
      hovertext: view.labels.map((label, index) => `${plain(label)}<br>${view.texts[index]}`),
      increasing: { marker: { color: color("slower") } },
      decreasing: { marker: { color: color("faster") } },
      totals: { marker: { color: color("idle") } },
      connector: { line: { color: color("muted"), width: 1 } },
    };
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
    return [[trace], { height, xaxis, yaxis, showlegend: false }];
  }

  const kinds = { stack, lines, heat, waterfall };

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
})();
