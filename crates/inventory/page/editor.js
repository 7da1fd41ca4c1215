// The line numbers beside the manifest box. The box does not wrap lines, so each number stays beside its line.

import { byId, element, setContent } from "./dom.js";

const box = byId("manifest", HTMLTextAreaElement);
const numbers = byId("line-numbers");

function followScroll() {
  numbers.style.translate = `0 ${-box.scrollTop}px`;
}

/**
 * Numbers the lines of the manifest.
 * @param {number} [faultyLine] A line whose number is highlighted and scrolled into view.
 */
export function numberLines(faultyLine = 0) {
  const lines = box.value.split("\n").map((_, place) => `${place + 1}\n`);
  const faulty = lines[faultyLine - 1];
  numbers.parentElement?.style.setProperty("--digits", `${lines.length}`.length.toString());
  if (faulty) {
    const mark = element("mark", {}, faulty);
    setContent(numbers, [lines.slice(0, faultyLine - 1).join(""), mark, lines.slice(faultyLine).join("")]);
    box.scrollTop = mark.offsetTop - box.clientHeight / 2;
  } else {
    setContent(numbers, [lines.join("")]);
  }
  followScroll();
}

box.addEventListener("scroll", followScroll);
numberLines();
