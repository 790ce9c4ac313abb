// The words of a text file, line by line, however the system that saved it ends lines.
#ifndef BENCH_FILES_TEXT_H
#define BENCH_FILES_TEXT_H

#include "blksp/status.h"

#include <stdio.h>

typedef enum encoding {
    ENCODING_BYTES,
    ENCODING_UTF16_LITTLE,
    ENCODING_UTF16_BIG
} encoding;

typedef struct text {
    FILE *file;
    encoding encoding;
    int next;       // The first character not yet used, or EOF.
    int64_t line;   // Of that character, from 1.
    char word[512]; // "%f" spells the largest double in 316 characters.
} text;

// Passes over a byte order mark, and decodes UTF-16 if that is what it announces.
void text_open(FILE *file, text *out);

// Moves on by one character, which must not end a line.
void text_advance(text *t);

// The line's next word, or NULL at its end. Valid until the next call. A word that is too long ends
// in "...", and a character that is not printable ASCII becomes '?'.
const char *text_word(text *t);

// Moves to the start of the next line. False if there is none.
bool text_next_line(text *t);

#endif
