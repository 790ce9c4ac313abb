// What a blksp_index_report holds. The host includes this too, after defining i32 and i64.
#ifndef COMMON_REPORT_RECORD_H
#define COMMON_REPORT_RECORD_H

#define OPERAND_INDEX 0
#define OPERAND_QUERY_LENGTHS 1
#define OPERAND_KEY_LENGTHS 2
#define OPERAND_QUERY_DOCUMENTS 3
#define OPERAND_KEY_DOCUMENTS 4
#define OPERAND_PAGE_TABLE 5
#define OPERAND_ENDS 6

typedef struct bad_index_record {
    i32 found, operand;
    i64 value;
    i32 axis, extent, batch, row, column, unused;
} bad_index_record;

#endif
