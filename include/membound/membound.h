/* membound: lookups and GEMV at the limit of memory; data layouts, profiles and tiering. */
#ifndef MEMBOUND_MEMBOUND_H
#define MEMBOUND_MEMBOUND_H

#include <membound/analysis.h>
#include <membound/array_writer.h>
#include <membound/codecs.h>
#include <membound/device.h>
#include <membound/disk.h>
#include <membound/dpu.h>
#include <membound/engram.h>
#include <membound/file.h>
#include <membound/format.h>
#include <membound/gemv.h>
#include <membound/generate.h>
#include <membound/layout.h>
#include <membound/lookup.h>
#include <membound/pack.h>
#include <membound/parts.h>
#include <membound/placement.h>
#include <membound/planner.h>
#include <membound/profile.h>
#include <membound/report.h>
#include <membound/runtime.h>
#include <membound/status.h>
#include <membound/table.h>
#include <membound/text.h>
#include <membound/tierer.h>
#include <membound/trace.h>
#include <membound/view.h>
#include <membound/what_if.h>

#endif
