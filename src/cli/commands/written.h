/* The last words of the commands that write a file. */
#ifndef CLI_COMMANDS_WRITTEN_H
#define CLI_COMMANDS_WRITTEN_H

#include "request.h"

/* A line with the output's name and the time; or as JSON, the time and the report's findings. */
void print_written(const request *asked, const maploc_index *index, const maploc_report *report);

#endif
