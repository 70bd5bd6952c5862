/* membound: table lookups and low-bit GEMV at the speed limit of memory. */
#ifndef MEMBOUND_MEMBOUND_H
#define MEMBOUND_MEMBOUND_H

#include <membound/disk.h>
#include <membound/file.h>
#include <membound/format.h>
#include <membound/gemv.h>
#include <membound/lookup.h>
#include <membound/runtime.h>
#include <membound/status.h>
#include <membound/table.h>

#endif
