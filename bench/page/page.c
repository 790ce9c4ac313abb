#include "page/page.h"

#include "page/chart.h"
#include "page/tables.h"

static const char head[] =
    "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
    "style-src 'unsafe-inline'\">\n"
    "<meta name='viewport' content='width=device-width,initial-scale=1'>\n" PAGE_TITLE "\n<style>\n"
    "body{font:15px/1.45 system-ui,Helvetica,Arial,sans-serif;color:#1f2328;background:#fff;"
    "max-width:88em;margin:2em auto;padding:0 1.2em}\n"
    "h1{margin:0}h2{margin:2em 0 .3em}h3{margin:1.6em 0 .2em}\n"
    "p{max-width:50em;margin:.3em 0 1em;color:#59636e}\n"
    ".wide{overflow-x:auto}\n"
    "table{border-collapse:collapse;table-layout:fixed;width:100%;font-variant-numeric:tabular-"
    "nums}\n"
    "td,th{text-align:left;vertical-align:top;padding:.5em 1.6em .5em 0;overflow-wrap:anywhere;"
    "border-bottom:1px solid #e4e8ec}\n"
    "thead th{border-bottom:3px solid;vertical-align:bottom}thead td{width:14em}\n"
    "tbody th{font-weight:500}\n"
    "small{display:block;font-size:.85em;font-weight:400}\n"
    "small,.faint,.rate{color:#59636e}.rate{float:right;font-size:.85em;line-height:1.7}\n"
    ".size{color:#8a5a00}.bad{color:#b3261e;font-weight:600}\n"
    ".share{display:grid;grid-template-columns:1fr 3.6em;align-items:center;text-align:right;"
    "font-size:.85em;clear:both}\n"
    ".share span{background:#eef1f4}.share i{display:block;height:7px}\n"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(100%,36em),1fr));"
    "gap:1em;align-items:start}\n"
    "svg{max-width:100%;height:auto}\n"
    "@media print{*{print-color-adjust:exact}tr,svg{break-inside:avoid}}\n"
    "</style>\n<h1>blksp benchmark report</h1>\n";

static void put_summary(FILE *out, const runs *all) {
    int timed = 0, skipped = 0, faulty = 0;
    FOR_RECORDS (r, all) {
        timed += is_timed(r);
        skipped += same_text(r->status, "skipped");
        faulty += !is_timed(r) && !same_text(r->status, "skipped");
    }
    fprintf(out, "<p>%d measured and checked, %d skipped, <span%s>%d wrong or failed</span>. ",
            timed, skipped, faulty ? " class='bad'" : "", faulty);
    fputs("Each time is the median of one call on the device's clock, with a cold cache.</p>\n",
          out);
}

void put_page(FILE *out, const runs *all) {
    fputs(head, out);
    put_summary(out, all);
    fputs("<h2>Devices</h2>\n<p>A peak is measured, not taken from a data sheet: it is the fastest "
          "large dense product that any library reached on that card, through either backend. "
          "<code>blksp-bench run peak --json</code> records the peaks.</p>\n",
          out);
    put_device_table(out, all);
    fputs("<h2>Speed against density</h2>\n", out);
    if (has_charts(all)) {
        fputs("<p>A ring marks where skipping blocks stops paying, interpolated between the "
              "measured points.</p>\n<div class='charts'>\n",
              out);
        put_charts(out, all);
        fputs("</div>\n", out);
    } else {
        fputs("<p>These runs have no sweep. <code>blksp-bench run density --json</code> records "
              "some.</p>\n",
              out);
    }
    fputs("<h2>Times</h2>\n<p>A bar is the share of the device's own peak, counting only the "
          "arithmetic on present blocks, or the bytes that must move. Work that only reads or "
          "writes can pass the rate of a copy. A time at a <span class='size'>reduced size</span> "
          "compares only with others of that size.</p>\n",
          out);
    put_time_tables(out, all);
    fputs("</html>\n", out);
}
