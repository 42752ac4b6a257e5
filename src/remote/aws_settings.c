#include "aws_settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A profile's lines; each is NULL where it has none. */
typedef struct profile {
    const char *credentials, *config; /* in each of the two files */
    const char *s3;                   /* below "s3 =" in the [services NAME] that it names */
} profile;

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

static const char *find_section(const char *file, const char *title, ml_texts *texts) {
    for (const char *line = file; *line; line = next_line(line))
        if (*line == '[' &&
            strcmp(ml_texts_trim(texts, line + 1, strcspn(line + 1, "]\n")), title) == 0)
            return next_line(line);
    return NULL;
}

static bool has_key(const char *line, const char *key, ml_texts *texts) {
    size_t length = strcspn(line, "=\n");
    return line[length] == '=' && strcasecmp(ml_texts_trim(texts, line, length), key) == 0;
}

/* Whether a line is indented further than `indent`, is blank or is a comment. */
static bool is_below(const char *line, size_t indent) {
    size_t own_indent = strspn(line, " \t");
    return own_indent > indent || strchr("#;\r\n", line[own_indent]);
}

/* The lines that are indented below "key =", as a section of their own. */
static const char *find_subsection(const char *section, const char *key, ml_texts *texts) {
    for (const char *line = section; line && *line && *line != '['; line = next_line(line)) {
        if (!has_key(line, key, texts)) continue;
        const char *start = next_line(line), *end = start;
        while (*end && is_below(end, strspn(line, " \t"))) end = next_line(end);
        return ml_texts_copy(texts, start, (size_t)(end - start));
    }
    return NULL;
}

/* Gives `setting` the value of a "key = value" line, unless it has one. Lines that are indented
 * below a key without a value are that key's. */
static void take_value(const char *section, const char *key, const char **setting,
                       ml_texts *texts) {
    size_t parent_indent = SIZE_MAX;
    for (const char *line = section; line && *line && *line != '[' && !*setting;
         line = next_line(line)) {
        size_t indent = strspn(line, " \t"), key_length = strcspn(line, "=\n");
        if (indent > parent_indent || line[key_length] != '=') continue;
        const char *start = line + key_length + 1;
        const char *value = ml_texts_trim(texts, start, strcspn(start, "\n"));
        parent_indent = value[0] ? SIZE_MAX : indent;
        if (value[0] && has_key(line, key, texts)) *setting = value;
    }
}

static profile read_profile(ml_site *site, const char *name) {
    ml_texts *texts = &site->texts;
    const char *home = getenv("HOME");
    const char *credentials =
        ml_site_read_file(site, "AWS_SHARED_CREDENTIALS_FILE", home, ".aws/credentials");
    const char *config = ml_site_read_file(site, "AWS_CONFIG_FILE", home, ".aws/config");
    profile found = {.credentials = find_section(credentials, name, texts),
                     .config =
                         find_section(config, ml_texts_format(texts, "profile %s", name), texts)};
    if (!found.config && strcmp(name, "default") == 0)
        found.config = find_section(config, name, texts);
    const char *services = NULL;
    take_value(found.config, "services", &services, texts);
    if (services) {
        const char *title = ml_texts_format(texts, "services %s", services);
        found.s3 = find_subsection(find_section(config, title, texts), "s3", texts);
    }
    return found;
}

/* The two keys and the session token belong together, so they come from one place. */
static void complete_keys(ml_site *site, profile files, bool from_variables) {
    maploc_remote_options *to = &site->settings;
    if (from_variables && !to->access_key && !to->secret_key) {
        ml_site_default(site, &to->access_key, "AWS_ACCESS_KEY_ID");
        ml_site_default(site, &to->secret_key, "AWS_SECRET_ACCESS_KEY");
        if (to->access_key) ml_site_default(site, &to->session_token, "AWS_SESSION_TOKEN");
    }
    const char *const sections[] = {files.credentials, files.config};
    for (size_t i = 0; i < ML_REMOTE_COUNT(sections) && !to->access_key && !to->secret_key; i++) {
        take_value(sections[i], "aws_access_key_id", &to->access_key, &site->texts);
        take_value(sections[i], "aws_secret_access_key", &to->secret_key, &site->texts);
        if (to->access_key)
            take_value(sections[i], "aws_session_token", &to->session_token, &site->texts);
    }
}

const char *ml_aws_settings_complete(ml_site *site) {
    maploc_remote_options *to = &site->settings;
    bool prefers_profile = to->profile != NULL;
    ml_site_default(site, &to->profile, "AWS_PROFILE");
    ml_site_default(site, &to->profile, "AWS_DEFAULT_PROFILE");
    profile files = read_profile(site, to->profile ? to->profile : "default");
    if (to->profile && strcmp(to->profile, "default") != 0 && !files.credentials && !files.config)
        return ml_texts_format(&site->texts,
                               "there is no AWS profile '%.100s'; add it to ~/.aws/credentials, or "
                               "change AWS_PROFILE",
                               to->profile);
    if (!to->anonymous) complete_keys(site, files, !prefers_profile);
    if (!to->access_key != !to->secret_key)
        return "only one of the two keys is given; set both AWS_ACCESS_KEY_ID and "
               "AWS_SECRET_ACCESS_KEY, or neither";
    if (to->access_key && strpbrk(to->access_key, "\r\n"))
        return "the access key has a line break; check AWS_ACCESS_KEY_ID";

    ml_site_default(site, &to->endpoint, "AWS_ENDPOINT_URL_S3");
    ml_site_default(site, &to->endpoint, "AWS_ENDPOINT_URL");
    ml_site_default(site, &to->region, "AWS_REGION");
    ml_site_default(site, &to->region, "AWS_DEFAULT_REGION");
    ml_site_default(site, &to->ca_file, "AWS_CA_BUNDLE");
    take_value(files.s3, "endpoint_url", &to->endpoint, &site->texts);
    const char *const sections[] = {files.credentials, files.config};
    for (size_t i = 0; i < ML_REMOTE_COUNT(sections); i++) {
        take_value(sections[i], "endpoint_url", &to->endpoint, &site->texts);
        take_value(sections[i], "region", &to->region, &site->texts);
        take_value(sections[i], "ca_bundle", &to->ca_file, &site->texts);
    }
    return NULL;
}
