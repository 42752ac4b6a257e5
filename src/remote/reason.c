#include "reason.h"

#include "scan.h"

#include <string.h>

enum {
    MOST_BYTES = 300,
    SHORTEST_SECRET = 8 /* of a query's values, most of which are harmless */
};

static const char *quote_body(const ml_reply *reply, ml_texts *texts) {
    const char *at = reply->text;
    if (reply->headers[ML_HEADER_ERROR_MESSAGE][0]) return reply->headers[ML_HEADER_ERROR_MESSAGE];
    /* The rest of S3's errors can hold the request that was signed. */
    const char *code = ml_scan_xml(&at, "Code", texts);
    const char *message = code ? ml_scan_xml(&at, "Message", texts) : NULL;
    if (code)
        return ml_texts_format(texts, "%s%s%s", code, message ? ": " : "", message ? message : "");
    ml_json_scan json = {.at = reply->text};
    if (*at == '{' && (message = ml_scan_json(&json, "error", 1, texts))) return message;
    return (message = ml_scan_xml(&at, "title", texts)) ? message : reply->text;
}

/* Also hides the start of it at the end of a text that was cut. */
static void hide(char *text, const char *secret) {
    size_t length = secret ? strlen(secret) : 0;
    for (size_t left = strlen(text); length > 0 && left > 0; text++, left--) {
        size_t common = left < length ? left : length;
        if ((common == length || common >= SHORTEST_SECRET) && memcmp(text, secret, common) == 0)
            memset(text, '*', common);
    }
}

static void hide_query(char *text, const char *url, ml_texts *texts) {
    for (const char *at = strchr(url, '?'); at && (at = strpbrk(at, "?&="));) {
        size_t length = strcspn(++at, "&=");
        if (length < SHORTEST_SECRET) continue;
        const char *value = ml_texts_copy(texts, at, length);
        hide(text, value);
        hide(text, ml_texts_decode(texts, value));
    }
}

/* The word that follows `lead`. */
static void hide_after(char *text, const char *lead) {
    for (char *at = text; (at = strstr(at, lead));) {
        at += strlen(lead);
        memset(at, '*', strcspn(at, " \t\r\n\"'<"));
    }
}

/* The queries and the users of any addresses in the text. */
static void hide_in_addresses(char *text) {
    hide_after(text, "?");
    for (char *at = text; (at = strchr(at, '@')); at++) {
        char *start = at;
        while (start > text && !strchr(" \t\r\n\"'/", start[-1])) start--;
        if (memchr(start, ':', (size_t)(at - start))) memset(start, '*', (size_t)(at - start));
    }
}

/* Joins the lines, shortens what is hidden, and cuts between characters. */
static void tidy(char *text) {
    size_t length = 0;
    for (const char *at = text; *at; at++) {
        if (length >= MOST_BYTES + ((*at & 0xC0) == 0x80 ? 3U : 0)) break;
        char next = (char)(strchr("\t\r\n", *at) ? ' ' : *at);
        if (next == ' ' && (length == 0 || text[length - 1] == ' ')) continue;
        if (next == '*' && length >= 3 && memcmp(text + length - 3, "***", 3) == 0) continue;
        text[length++] = next;
    }
    while (length > 0 && strchr(" .", text[length - 1])) length--;
    text[length] = '\0';
}

const char *ml_reason_of(const ml_site *site, const char *url, const ml_reply *reply,
                         ml_texts *texts) {
    const char *said =
        reply->fault_text[0] ? reply->fault_text : ml_curl.easy_strerror(reply->fault);
    if (reply->status >= 300) said = quote_body(reply, texts);
    size_t length = strnlen(said, sizeof reply->text);
    char *text = ml_texts_reserve(texts, length);
    if (!text) return "";
    memcpy(text, said, length);
    const maploc_remote_options *settings = &site->settings;
    hide(text, settings->token);
    hide(text, settings->session_token);
    hide(text, settings->access_key);
    /* A user without a password is a token. */
    if (site->user) hide(text, site->password[0] ? site->password : site->user);
    for (const struct curl_slist *line = site->headers; line; line = line->next) {
        const char *word = strrchr(line->data, ' ');
        hide(text, (word ? word : strchr(line->data, ':')) + 1);
    }
    hide_query(text, url, texts);
    hide_query(text, site->query, texts);
    hide_in_addresses(text);
    hide_after(text, "Basic ");
    hide_after(text, "Signature=");
    tidy(text);
    return texts->failed ? "" : text;
}
