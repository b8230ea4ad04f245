const coil = JSON.parse(getElement('coil').textContent);
const coilMap = new CoilMap(getElement('map'), (items) => {
  const figures = items.filter((item) => item.figure).map((item) => item.figure);
  if (figures.length) viewer.open(figures[0], figures);
  else getElement('uninspected').scrollIntoView();
});
const marks = [...document.querySelectorAll('#defects figure')].map((figure, index) => {
  const [start, end, left, right] = coil.locations[index];
  const { Camera: camera, Class: name, Verdict: verdict } = JSON.parse(figure.dataset.tags);
  const text = `${name} at ${formatNumber(start, coil.digits)} ${coil.units.along}`;
  return { figure, start, end, left, right, camera, text, colour: coil.colours[name], isViolation: verdict !== 'pass' };
});

function showFilteredMarks() {
  coilMap.setCoil({ ...coil, marks: marks.filter(({ figure }) => !figure.classList.contains('filtered')) });
}

document.querySelector('#defects form')?.addEventListener('change', showFilteredMarks);
for (const link of document.querySelectorAll('a[data-range]')) {
  const [start, end] = JSON.parse(link.dataset.range);
  const margin = Math.max((end - start) / 4, coil.length / 100);
  link.onclick = () => coilMap.showRange([start - margin, end + margin]);
}
showFilteredMarks();
