//! Draws groups of bars as SVG. Each group has its own linear scale from zero.

use super::Series;

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 120;
const LONGEST_BAR: f64 = 230.0;
const LINE: usize = 22;

pub struct Panel {
    pub title: String,
    pub bars: Vec<(String, Series)>,
}

pub fn draw(panels: &[Panel]) -> String {
    let (mut shapes, mut top) = (Vec::new(), LINE);
    for row in panels.chunks(COLUMNS) {
        for (column, panel) in row.iter().enumerate() {
            shapes.push(format!(r#"<g transform="translate({} {top})">"#, 16 + column * PANEL_WIDTH));
            shapes.extend(panel.shapes());
            shapes.push("</g>".to_owned());
        }
        top += LINE * (2 + row.iter().map(|panel| panel.bars.len()).max().unwrap_or(0));
    }
    let width = COLUMNS * PANEL_WIDTH + 16;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {}" width="{width}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>stallgate beside its peers</title>
<rect width="100%" height="100%" fill="#fff"/>
{}
<text x="16" y="{top}" fill="#59636e">Shorter is better. Bars are medians; whiskers span the rounds.</text>
</svg>
"##,
        top + LINE / 2,
        shapes.join("\n")
    )
}

impl Panel {
    fn shapes(&self) -> Vec<String> {
        let longest = self.bars.iter().map(|(_, series)| series.range().1).fold(f64::MIN_POSITIVE, f64::max);
        let length = |value: f64| (value / longest * LONGEST_BAR).max(1.0);
        let bars = self.bars.iter().enumerate().map(|(index, (name, series))| {
            let colour = if name.starts_with("stallgate") { "#0969da" } else { "#afb8c1" };
            let (least, most) = series.range();
            format!(
                r##"<g transform="translate({LABEL_WIDTH} {})"><text x="-8" y="12" text-anchor="end">{name}</text><rect width="{:.1}" height="16" fill="{colour}"/><path d="M{:.1} 8H{:.1}" stroke="#1f2328"/><text x="{:.1}" y="12">{}</text></g>"##,
                LINE * index + 14,
                length(series.median()),
                length(least),
                length(most),
                length(most) + 6.0,
                series.headline(),
            )
        });
        [format!(r#"<text y="4" font-weight="bold">{}</text>"#, self.title)].into_iter().chain(bars).collect()
    }
}
