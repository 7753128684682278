"use strict";
// The map of the embeddings. Tokens reach the page only as text: through textContent, or drawn on the canvas.

// t-SNE (van der Maaten and Hinton 2008), with equal affinities to each token's listed neighbours.
function* layOut(xs, ys, neighbours) {
  const count = xs.length;
  const [speedX, speedY] = [new Float32Array(count), new Float32Array(count)];
  for (let round = 0; round < 300; round++) {
    const [pushX, pushY, pullX, pullY] = Array.from({ length: 4 }, () => new Float32Array(count));
    let total = 0;
    for (let i = 0; i < count; i++) {
      for (let j = 0; j < i; j++) {
        const dx = xs[i] - xs[j], dy = ys[i] - ys[j], q = 1 / (1 + dx * dx + dy * dy);
        total += 2 * q;
        pushX[i] += q * q * dx; pushX[j] -= q * q * dx;
        pushY[i] += q * q * dy; pushY[j] -= q * q * dy;
      }
      for (const j of neighbours[i]) {
        const dx = xs[i] - xs[j], dy = ys[i] - ys[j], q = 0.5 / neighbours[i].length / (1 + dx * dx + dy * dy);
        pullX[i] -= q * dx; pullX[j] += q * dx;
        pullY[i] -= q * dy; pullY[j] += q * dy;
      }
    }
    const exaggeration = round < 60 ? 4 : 1, rate = 0.8 / exaggeration;
    for (let i = 0; i < count; i++) {
      xs[i] += speedX[i] = 0.85 * speedX[i] + rate * (exaggeration * pullX[i] + (count / total) * pushX[i]);
      ys[i] += speedY[i] = 0.85 * speedY[i] + rate * (exaggeration * pullY[i] + (count / total) * pushY[i]);
    }
    yield;
  }
}

function showMap(root) {
  const { tokens, neighbours, cosines, start } = JSON.parse(root.querySelector("script").textContent);
  const [canvas, search, list] = ["canvas", "input", "ol"].map((name) => root.querySelector(name));
  const [xs, ys] = [0, 1].map((axis) => Float32Array.from(start, (point) => point[axis]));
  const names = tokens.map((token) => token.trim() || JSON.stringify(token));
  const view = { zoom: 1, x: 0, y: 0 };
  let chosen = -1, places = [];

  function draw() {
    const { clientWidth: width, clientHeight: height } = canvas, style = getComputedStyle(canvas);
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const fit = (values, size, shift) => {
      const low = Math.min(...values), span = Math.max(...values) - low || 1;
      return values.map((value) => size / 2 + ((value - low) / span - 0.5) * (size - 70) * view.zoom + shift);
    };
    const [left, top] = (places = [fit(xs, width, view.x), fit(ys, height, view.y)]);
    const near = chosen < 0 ? [] : [chosen, ...neighbours[chosen]];
    pen.fillStyle = style.getPropertyValue("--rule");
    left.forEach((x, i) => pen.fillRect(x - 1.5, top[i] - 1.5, 3, 3));
    pen.strokeStyle = style.getPropertyValue("--accent");
    for (const i of near) {
      pen.moveTo(left[chosen], top[chosen]);
      pen.lineTo(left[i], top[i]);
    }
    pen.stroke();
    [pen.textAlign, pen.textBaseline] = ["center", "middle"];
    const taken = [];
    for (const i of [...near, ...names.keys()]) { // frequent tokens first, wherever there is room
      const x = left[i], y = top[i], marked = near.includes(i);
      if (x < 0 || x > width || y < 0 || y > height) continue;
      pen.font = `${marked ? "bold 13px" : "11px"} ${style.fontFamily}`;
      const half = pen.measureText(names[i]).width / 2 + 3;
      if (taken.some(([u, v, other]) => Math.abs(u - x) < half + other && Math.abs(v - y) < 13)) continue;
      taken.push([x, y, half]);
      pen.fillStyle = style.getPropertyValue(marked || chosen < 0 ? "--ink" : "--faint");
      pen.fillText(names[i], x, y);
    }
  }

  function item(i, note) {
    const [row, button, small] = ["li", "button", "small"].map((name) => document.createElement(name));
    [button.textContent, small.textContent, button.onclick] = [names[i], note, () => choose(i, true)];
    row.append(button, small);
    return row;
  }

  function choose(i, write) {
    chosen = i;
    if (write) search.value = names[i];
    list.replaceChildren(...neighbours[i].map((j, n) => item(j, cosines[i][n].toFixed(2))));
    draw();
  }

  search.oninput = () => {
    const text = search.value.trim(), lower = names.map((name) => name.toLowerCase());
    const exact = names.includes(text) ? names.indexOf(text) : lower.indexOf(text.toLowerCase());
    if (exact >= 0) return choose(exact, false);
    const close = [...names.keys()].filter((i) => text && lower[i].startsWith(text.toLowerCase())).slice(0, 8);
    list.replaceChildren(...close.map((i) => item(i, "")), text && !close.length ? "Not on this map." : "");
    chosen = -1;
    draw();
  };
  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    dragged += Math.hypot(movementX, movementY);
    view.x += movementX;
    view.y += movementY;
    draw();
  };
  canvas.onclick = ({ offsetX, offsetY }) => {
    const distances = places[0].map((x, i) => Math.hypot(x - offsetX, places[1][i] - offsetY));
    if (dragged < 4) choose(distances.indexOf(Math.min(...distances)), true);
  };
  canvas.onwheel = (event) => {
    const factor = Math.min(Math.max(view.zoom * Math.exp(-event.deltaY / 400), 1), 40) / view.zoom;
    if (factor === 1) return; // the page scrolls on
    event.preventDefault();
    view.zoom *= factor;
    view.x = factor * view.x + (1 - factor) * (event.offsetX - canvas.clientWidth / 2);
    view.y = factor * view.y + (1 - factor) * (event.offsetY - canvas.clientHeight / 2);
    draw();
  };

  const rounds = layOut(xs, ys, neighbours);
  (function advance() {
    const until = performance.now() + 100;
    let done = false;
    while (!done && performance.now() < until) done = rounds.next().done;
    draw();
    if (done) root.dataset.ready = "true";
    else setTimeout(advance);
  })();
  addEventListener("resize", draw);
}

for (const root of document.querySelectorAll(".map")) {
  const fold = root.closest("details");
  if (fold) fold.addEventListener("toggle", () => showMap(root), { once: true });
  else showMap(root);
}
