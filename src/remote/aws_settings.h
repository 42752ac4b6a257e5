/* S3's settings, from the variables and the files that AWS's own tools read. No program is run and
 * no service is asked for them. */
#ifndef ML_REMOTE_AWS_SETTINGS_H
#define ML_REMOTE_AWS_SETTINGS_H

#include "site.h"

/* Completes the site's settings. Gives NULL, or what is wrong. */
const char *ml_aws_settings_complete(ml_site *site);

#endif
