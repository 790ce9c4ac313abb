// The kernel sources and tuning tables, which the build embeds.
#ifndef BSP_EMBEDDED_H
#define BSP_EMBEDDED_H

typedef struct bsp_embedded_file {
    const char *path; // From the repository's root, as kernels spell it in #include.
    const char *text;
} bsp_embedded_file;

// Ends with a NULL path.
extern const bsp_embedded_file bsp_embedded_files[];

#endif
