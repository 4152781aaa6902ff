/* simdjson's On-Demand parser, not its DOM: the DOM refuses 20-digit integers and lone surrogates,
 * which engines accept, and copies every string. */
#include <simdjson.h>

#include <charconv>
#include <cmath>
#include <new>

extern "C" {
#include "common/jgaps.h"
#include "common/jread.h"
}

namespace od = simdjson::ondemand;
using simdjson::error_code;

static_assert(BUF_PADDING >= simdjson::SIMDJSON_PADDING);

struct jreader {
    od::parser parser;
    struct buf room = {}; /* for the values; `len` is not kept */
    jvalue *values = nullptr;
    uint32_t count = 0, capacity = 0;
    struct buf copy = {}; /* of the text, or of a skim's skeleton */
    struct buf gaps = {};
    const jgap *gap = nullptr, *gaps_end = nullptr; /* those not yet passed */
    const char *end = nullptr;                      /* of what is being read */
    const char *backslash = nullptr;                /* the next backslash in that, or `end` */
    uintptr_t shift = 0; /* from the place being read to the same in the caller's text */
    size_t unescaped_bytes_max = SIZE_MAX;
    bool saw_broken_escape = false, lacked_memory = false;
    bool (*grant)(void *context, size_t bytes) = nullptr;
    void *grant_context = nullptr;
};

namespace
{

static_assert(!(JREAD_VALUES_MAX & (JREAD_VALUES_MAX - 1)), "doubling must reach it exactly");
constexpr size_t KEPT_BYTES_MAX = 8 * MIB;

simdjson_inline const char *in_text(const jreader &reader, const char *place)
{
    return reinterpret_cast<const char *>(reinterpret_cast<uintptr_t>(place) + reader.shift);
}

/* A token runs up to the next, so only white space can follow it. */
simdjson_inline str token_of(od::value &value)
{
    std::string_view token = value.raw_json_token();
    size_t len = token.size();
    while (static_cast<unsigned char>(token[len - 1]) <= ' ' && len > 1)
        len--;
    return {token.data(), len};
}

/* For pieces that are asked about in order. Most have none, and need no search of their own. */
simdjson_inline bool has_backslash(jreader &reader, const char *from, const char *to)
{
    if (reader.backslash < from) {
        const void *found = memchr(from, '\\', reader.end - from);
        reader.backslash = found ? static_cast<const char *>(found) : reader.end;
    }
    return reader.backslash < to;
}

simdjson_inline error_code read_string(jreader &reader, od::value &value, jvalue &result)
{
    str quoted = token_of(value), spelt = {in_text(reader, quoted.data + 1), quoted.len - 2};
    bool has_escape = has_backslash(reader, quoted.data, quoted.data + quoted.len);
    result.is_shortest = !has_escape;
    if (!spelt.len && reader.gap != reader.gaps_end &&
        quoted.data + 1 == reader.copy.data + reader.gap->at) {
        result.is_shortest = reader.gap->is_shortest;
        spelt.len = reader.gap++->len;
        reader.shift += spelt.len;
    }
    /* By the field: GCC would copy the pair through the stack, and stall on it. */
    result.text.data = result.spelt.data = spelt.data;
    result.text.len = result.spelt.len = spelt.len;
    if (spelt.len > reader.unescaped_bytes_max || !has_escape)
        return value.get_raw_json_string().error();

    std::string_view unescaped;
    if (value.get_string().get(unescaped))
        reader.saw_broken_escape = true;
    else
        result.text = {unescaped.data(), unescaped.size()};
    return simdjson::SUCCESS;
}

error_code grow(jreader &reader)
{
    if (reader.count == JREAD_VALUES_MAX)
        return simdjson::CAPACITY;
    uint32_t capacity = MAX(2 * reader.capacity, 64U);
    if (reader.grant && capacity * sizeof(jvalue) > KEPT_BYTES_MAX &&
        !reader.grant(reader.grant_context, (capacity - reader.capacity) * sizeof(jvalue)))
        return simdjson::MEMALLOC;
    reader.room.failed = false;
    if (!buf_reserve(&reader.room, capacity * sizeof(jvalue)))
        return simdjson::MEMALLOC;
    reader.values = reinterpret_cast<jvalue *>(reader.room.data);
    reader.capacity = capacity;
    return simdjson::SUCCESS;
}

error_code read_members(jreader &reader, od::value value, int depth);
error_code read_elements(jreader &reader, od::value value, int depth);

/* Inlined and written in place: a body may have a value for every few bytes. */
simdjson_inline error_code read_value(jreader &reader, od::value value, str key, const char *source,
                                      int depth)
{
    if (reader.count == reader.capacity)
        SIMDJSON_TRY(grow(reader));
    jvalue &result = reader.values[reader.count++];
    result.is_shortest = true;
    result.span = 1;
    result.count = 0;
    result.key = key;
    result.source = source;
    result.text = result.spelt = {};

    od::json_type type;
    bool truth = false;
    SIMDJSON_TRY(value.type().get(type));
    switch (type) {
    case od::json_type::object:
        result.type = JVALUE_OBJECT;
        return depth > JREAD_DEPTH_MAX ? simdjson::DEPTH_ERROR : read_members(reader, value, depth);
    case od::json_type::array:
        result.type = JVALUE_ARRAY;
        return depth > JREAD_DEPTH_MAX ? simdjson::DEPTH_ERROR
                                       : read_elements(reader, value, depth);
    case od::json_type::string:
        result.type = JVALUE_STRING;
        return read_string(reader, value, result);
    case od::json_type::number:
        result.type = JVALUE_NUMBER;
        result.text = token_of(value);
        result.text.data = in_text(reader, result.text.data);
        return value.get_double().get(result.number);
    case od::json_type::boolean:
        SIMDJSON_TRY(value.get_bool().get(truth));
        result.type = truth ? JVALUE_TRUE : JVALUE_FALSE;
        return simdjson::SUCCESS;
    default:
        result.type = JVALUE_NULL;
        return value.is_null().get(truth) || !truth ? simdjson::N_ATOM_ERROR : simdjson::SUCCESS;
    }
}

error_code close_parent(jreader &reader, uint32_t parent, size_t children)
{
    reader.values[parent].span = reader.count - parent;
    reader.values[parent].count = children;
    return simdjson::SUCCESS;
}

error_code read_members(jreader &reader, od::value value, int depth)
{
    uint32_t parent = reader.count - 1;
    size_t children = 0;
    od::object object;
    SIMDJSON_TRY(value.get_object().get(object));
    for (auto member : object) {
        od::raw_json_string spelt;
        od::value child;
        SIMDJSON_TRY(member.key().get(spelt));
        SIMDJSON_TRY(member.value().get(child));
        /* Keys are seldom escaped, and a copy would cost more than the rest of a member. Its
         * closing quote is sought back from the value, since only a colon and white space lie
         * between. */
        const char *end = child.raw_json_token().data() - strlen("\":");
        while (*end != '"')
            end--;
        std::string_view key(in_text(reader, spelt.raw()), end - spelt.raw());
        if (has_backslash(reader, spelt.raw(), end))
            SIMDJSON_TRY(member.unescaped_key().get(key));
        SIMDJSON_TRY(read_value(reader, child, {key.data(), key.size()},
                                in_text(reader, spelt.raw() - 1), depth + 1));
        children++;
    }
    return close_parent(reader, parent, children);
}

error_code read_elements(jreader &reader, od::value value, int depth)
{
    uint32_t parent = reader.count - 1;
    size_t children = 0;
    od::array array;
    SIMDJSON_TRY(value.get_array().get(array));
    for (auto element : array) {
        od::value child;
        SIMDJSON_TRY(element.get(child));
        SIMDJSON_TRY(read_value(reader, child, {}, nullptr, depth + 1));
        children++;
    }
    return close_parent(reader, parent, children);
}

error_code read_document(jreader &reader, str text)
{
    od::document document;
    od::value root;
    str trimmed = str_trim(text);
    if (!trimmed.len)
        return simdjson::EMPTY;
    reader.backslash = text.data;
    reader.end = text.data + text.len;
    SIMDJSON_TRY(reader.parser.iterate(text.data, text.len, text.len + BUF_PADDING).get(document));
    /* On-Demand trusts the last token to close the root, and could otherwise read past it. */
    char opener = trimmed.data[0], closer = trimmed.data[trimmed.len - 1];
    if (opener != '{' && opener != '[')
        return simdjson::SCALAR_DOCUMENT_AS_VALUE;
    if (closer != (opener == '{' ? '}' : ']'))
        return simdjson::INCOMPLETE_ARRAY_OR_OBJECT;
    SIMDJSON_TRY(document.get_value().get(root));
    SIMDJSON_TRY(read_value(reader, root, {}, nullptr, 1));
    return document.current_location().error() ? simdjson::SUCCESS : simdjson::TRAILING_CONTENT;
}

void describe(error_code code, struct error *error)
{
    if (code == simdjson::DEPTH_ERROR)
        error_set(error, "JSON nested more than %d deep", JREAD_DEPTH_MAX);
    else if (code == simdjson::CAPACITY)
        error_set(error, "JSON with more than %d values", JREAD_VALUES_MAX);
    else if (code == simdjson::MEMALLOC)
        error_set(error, "out of memory for reading JSON");
    else if (code == simdjson::SCALAR_DOCUMENT_AS_VALUE)
        error_set(error, "invalid JSON: expected an object or an array");
    else
        error_set(error, "invalid JSON: %s", simdjson::error_message(code));
}

const jvalue *read_text(jreader *reader, const struct buf *text, size_t unescaped_bytes_max,
                        struct error *error)
{
    str json = str_without_bom(buf_str(text));
    reader->count = 0;
    reader->unescaped_bytes_max = unescaped_bytes_max;
    reader->saw_broken_escape = false;
    reader->gap = reader->gaps_end = nullptr;
    reader->shift = 0;
    if (unescaped_bytes_max < json.len &&
        jgaps_cut(json, unescaped_bytes_max, &reader->copy, &reader->gaps)) {
        reader->gap = reinterpret_cast<const jgap *>(reader->gaps.data);
        reader->gaps_end = reader->gap + reader->gaps.len / sizeof(jgap);
        reader->shift =
            reinterpret_cast<uintptr_t>(json.data) - reinterpret_cast<uintptr_t>(reader->copy.data);
        json = buf_str(&reader->copy);
    }

    error_code code = text->failed ? simdjson::MEMALLOC : read_document(*reader, json);
    reader->lacked_memory = code == simdjson::MEMALLOC;
    if (code)
        describe(code, error);
    return code ? nullptr : reader->values;
}

} // namespace

jreader *jreader_new(void)
{
    return new (std::nothrow) jreader;
}

void jreader_free(jreader *reader)
{
    if (!reader)
        return;
    buf_free(&reader->copy);
    buf_free(&reader->gaps);
    buf_free(&reader->room);
    delete reader;
}

const jvalue *jreader_borrow(jreader *reader, const struct buf *text, struct error *error)
{
    return read_text(reader, text, SIZE_MAX, error);
}

const jvalue *jreader_skim(jreader *reader, const struct buf *text, struct error *error)
{
    return read_text(reader, text, JREAD_SKIM_BYTES, error);
}

const jvalue *jreader_parse(jreader *reader, str text, struct error *error)
{
    buf_clear(&reader->copy);
    buf_put(&reader->copy, text);
    return jreader_borrow(reader, &reader->copy, error);
}

const jvalue *jreader_load(jreader *reader, const char *path, struct error *error)
{
    buf_clear(&reader->copy);
    if (buf_read_file(&reader->copy, path, error))
        return nullptr;
    const jvalue *root = jreader_borrow(reader, &reader->copy, error);
    if (!root)
        error_wrap(error, "%s", path);
    return root;
}

bool jreader_saw_broken_escape(const jreader *reader)
{
    return reader->saw_broken_escape;
}

bool jreader_lacked_memory(const jreader *reader)
{
    return reader->lacked_memory;
}

void jreader_meter(jreader *reader, bool (*grant)(void *context, size_t bytes), void *context)
{
    reader->grant = grant;
    reader->grant_context = context;
}

void jreader_trim(jreader *reader)
{
    reader->grant = nullptr;
    if (reader->parser.capacity() <= KEPT_BYTES_MAX && reader->room.capacity <= KEPT_BYTES_MAX)
        return;
    buf_free(&reader->copy);
    buf_free(&reader->gaps);
    buf_free(&reader->room);
    *reader = jreader();
}

bool jvalue_int(const jvalue *value, int64_t *out)
{
    if (!jvalue_is(value, JVALUE_NUMBER))
        return false;
    if (std::fabs(value->number) < 0x1p53) {
        bool whole = value->number == std::trunc(value->number);
        if (whole)
            *out = static_cast<int64_t>(value->number);
        return whole;
    }
    /* A double has lost digits by here. */
    int64_t exact = 0;
    const char *end = value->text.data + value->text.len;
    auto parsed = std::from_chars(value->text.data, end, exact);
    if (parsed.ec != std::errc() || parsed.ptr != end)
        return false;
    *out = exact;
    return true;
}
