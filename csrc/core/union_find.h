// A lock-free union-find in which the root of every set is its smallest item.
#pragma once

#include "core/portable.h"

namespace flaggems_cpp {

// `Parents` has get(item), set(item, parent) and link(root, parent), which succeeds only on a root
// and returns the parent that it found. A parent is never larger than its child, so no cycle can
// form, and a stale parent is still an ancestor.
template <class Parents>
class UnionFind {
 public:
  FGC_INLINE explicit UnionFind(Parents parents) : parents_(parents) {}

  // Splits the path on the way, which keeps chains from going quadratic.
  FGC_INLINE u32 find(u32 item) const {
    for (u32 parent = parents_.get(item); parent != item;) {
      const u32 grandparent = parents_.get(parent);
      if (grandparent != parent) {
        parents_.set(item, grandparent);
      }
      item = parent;
      parent = grandparent;
    }
    return item;
  }

  // Returns the root that it put under another, if any.
  FGC_INLINE u32 join(u32 a, u32 b) const {
    for (a = find(a), b = find(b); a != b;) {
      const u32 high = max(a, b);
      const u32 low = min(a, b);
      const u32 found = parents_.link(high, low);
      if (found == high) {
        return high;
      }
      a = find(found);
      b = find(low);
    }
    return kNone;
  }

 private:
  Parents parents_;
};

}  // namespace flaggems_cpp
