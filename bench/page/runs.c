#include "page/runs.h"

#include "base/outcome.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FIGURE 1e15
#define SMALLEST_FIGURE 1e-15

typedef struct field_place {
    const char *name;
    size_t offset;
    bool is_required;
} field_place;

#define FIELD(name, required) \
    { #name, offsetof(record, name), required }

static const field_place texts[] = {
    FIELD(workload, true), FIELD(peer, true),      FIELD(status, true),
    FIELD(backend, true),  FIELD(device, true),    FIELD(reason, false),
    FIELD(kernel, false),  FIELD(selector, false), FIELD(peer_version, false),
    FIELD(driver, false),  FIELD(version, false),  FIELD(date, false),
    FIELD(size, false),    FIELD(shape, false),    FIELD(dtype, false),
    FIELD(form, false),    FIELD(storage, false),  FIELD(requested_tile, false),
};
static const field_place numbers[] = {
    FIELD(gpu_ms, false), FIELD(tflops, false),      FIELD(gbs, false),     FIELD(copy_gbs, false),
    FIELD(block, false),  FIELD(block_width, false), FIELD(density, false), FIELD(tf32, false),
};

bool same_text(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

bool has_prefix(const char *whole, const char *prefix) {
    return strncmp(whole, prefix, strlen(prefix)) == 0;
}

static bool read_text(const json_t *object, const field_place *place, record *r) {
    const json_t *value = json_object_get(object, place->name);
    const char *text = json_string_value(value);
    *(const char **)((char *)r + place->offset) = text ? text : "";
    if (value && !json_is_null(value))
        return text || FAIL("%s must be a text in quotation marks", place->name);
    return !place->is_required ||
           FAIL("%s is missing: this is no line of 'blksp-bench run --json'", place->name);
}

static bool read_number(const json_t *object, const field_place *place, record *r) {
    const json_t *value = json_object_get(object, place->name);
    double number = json_is_true(value) ? 1 : json_number_value(value);
    *(double *)((char *)r + place->offset) = number;
    if (json_is_string(value) || json_is_array(value) || json_is_object(value) ||
        number > LARGEST_FIGURE || (number != 0 && number < SMALLEST_FIGURE))
        return FAIL("%s must be 0 or a number from %g to %g, without quotation marks", place->name,
                    SMALLEST_FIGURE, LARGEST_FIGURE);
    return true;
}

// Takes over the object.
static bool add_record(runs *all, int file, json_t *object) {
    if (json_array_append_new(all->objects, object) != 0)
        return FAIL("out of memory");
    if (all->count == all->capacity) {
        all->capacity = 2 * all->capacity + 64;
        record *grown = realloc(all->records, (size_t)all->capacity * sizeof *grown);
        if (!grown)
            return FAIL("out of memory");
        all->records = grown;
    }
    record *r = &all->records[all->count++];
    *r = (record){.file = file};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (!read_text(object, &texts[i], r))
            return false;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (!read_number(object, &numbers[i], r))
            return false;
    if (r->density > 1)
        return FAIL("density is %g, but must be at most 1", r->density);
    return !is_timed(r) || r->gpu_ms > 0 || FAIL("the status is ok, but gpu_ms has no time");
}

static bool read_object(runs *all, int file, const char **at, const char *end) {
    json_error_t error;
    json_t *object = json_loadb(*at, (size_t)(end - *at),
                                JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &error);
    if (!object && json_error_code(&error) == json_error_invalid_utf8)
        return FAIL("not UTF-8 text");
    if (!object)
        return FAIL("the measurement is cut short or damaged: %s", error.text);
    *at += error.position;
    return add_record(all, file, object);
}

// jq may have spread each object over lines, or gathered them in an array. Other lines, such as a
// run's progress, are passed over.
static bool read_records(runs *all, int file, const char *text, const char *end) {
    const char *path = all->paths[file];
    int before = all->count, other_lines = 0;
    for (const char *at = text; *(at += strspn(at, " \t\r\n[],\xef\xbb\xbf"));) {
        const char *start = at;
        if (*at != '{') {
            at += strcspn(at, "\r\n");
            other_lines++;
        } else if (!read_object(all, file, &at, end)) {
            int line = 1;
            for (; text < start; text++)
                line += *text == '\n';
            return FAIL("%s:%d: %s", path, line, last_message());
        }
    }
    if (all->count == before)
        return FAIL("%s has no measurements: write it with 'blksp-bench run --json'", path);
    if (other_lines)
        fprintf(stderr, "note: %s: passed over %d line%s without JSON\n", path, other_lines,
                other_lines == 1 ? "" : "s");
    return true;
}

static bool read_file(runs *all, int file) {
    const char *path = all->paths[file];
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return FAIL("%s: %s", path, strerror(errno));
    char *text = NULL;
    size_t capacity = 0;
    ssize_t bytes = getdelim(&text, &capacity, '\0', stream);
    const char *start = bytes > 0 ? text : "";
    bool ok = feof(stream) ? read_records(all, file, start, start + strlen(start))
                           : FAIL("%s: %s", path, bytes > 0 ? "not UTF-8 text" : strerror(errno));
    free(text);
    fclose(stream);
    return ok;
}

static bool same_device(const record *a, const record *b) {
    return same_text(a->device, b->device) && same_text(a->backend, b->backend) &&
           same_text(a->selector, b->selector) && same_text(a->driver, b->driver) &&
           same_text(a->version, b->version);
}

bool same_task(const record *a, const record *b) {
    return same_text(a->workload, b->workload) && same_text(a->dtype, b->dtype) &&
           a->block == b->block && a->block_width == b->block_width && a->tf32 == b->tf32;
}

static bool same_measurement(const record *a, const record *b) {
    return same_task(a, b) && same_text(a->peer, b->peer) && same_text(a->shape, b->shape) &&
           a->density == b->density && same_text(a->form, b->form) &&
           same_text(a->storage, b->storage) && same_text(a->requested_tile, b->requested_tile);
}

// Whether the lines that `first` begins, of its file and device, repeat any of the column's.
static bool repeats_column(const runs *all, const record *first, int column) {
    for (const record *own = first; own < all->records + all->count; own++)
        for (const record *other = all->records; same_device(own, first) && other < first; other++)
            if (other->column == column && same_measurement(own, other))
                return true;
    return false;
}

static int choose_column(runs *all, const record *r) {
    for (const record *earlier = all->records; earlier < r; earlier++)
        if (earlier->file == r->file && same_device(earlier, r))
            return earlier->column;
    for (int column = all->column_count - 1; column >= 0; column--)
        if (same_device(runs_column(all, column), r) && !repeats_column(all, r, column))
            return column;
    return all->column_count++;
}

// Of two lines of one file with the same measurement, the later counts.
static void drop_superseded(runs *all, int first) {
    record *kept = all->records + first, *end = all->records + all->count;
    for (record *r = kept; r < end; r++) {
        const record *later = r + 1;
        while (later < end && !(same_device(r, later) && same_measurement(r, later)))
            later++;
        if (later == end)
            *kept++ = *r;
    }
    all->count = (int)(kept - all->records);
}

bool runs_load(const char *const *paths, int count, runs *out) {
    *out = (runs){.objects = json_array(), .paths = paths, .file_count = count};
    for (int file = 0; file < count; file++) {
        int first = out->count;
        if (!read_file(out, file))
            return false;
        drop_superseded(out, first);
        for (int i = first; i < out->count; i++)
            out->records[i].column = choose_column(out, &out->records[i]);
    }
    return true;
}

void runs_free(runs *all) {
    json_decref(all->objects);
    free(all->records);
}

const record *runs_column(const runs *all, int column) {
    const record *r = all->records;
    while (r->column != column)
        r++;
    return r;
}

bool runs_column_has_file(const runs *all, int column, int file) {
    FOR_RECORDS (r, all)
        if (r->column == column && r->file == file)
            return true;
    return false;
}

bool runs_is_of_card(const runs *all, int column, const record *r) {
    return r->column == column || (same_text(r->device, runs_column(all, column)->device) &&
                                   runs_column_has_file(all, column, r->file));
}
