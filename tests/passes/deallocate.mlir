// RUN: qjit-opt %s -p deallocate | filecheck %s

// CHECK-LABEL: @freed_after_the_last_use_of_a_view
// CHECK: memref.load
// CHECK-NEXT: memref.dealloc %a
// CHECK-NEXT: math.sin
func.func @freed_after_the_last_use_of_a_view(%i: index) -> f64 {
  %a = memref.alloc() : memref<2x2xf64>
  %flat = "memory.reshape"(%a) : (memref<2x2xf64>) -> memref<4xf64>
  %x = memref.load %flat[%i] : memref<4xf64>
  %y = math.sin %x : f64
  func.return %y : f64
}

// CHECK-LABEL: @results_are_owned_and_distinct
// CHECK-DAG: "memref.copy"(%x,
// CHECK-DAG: "memref.copy"(%a,
// CHECK-NOT: memref.dealloc
// CHECK: func.return
func.func @results_are_owned_and_distinct(%x: memref<4xf64>) -> (memref<4xf64>, memref<4xf64>, memref<4xf64>) {
  %a = memref.alloc() : memref<4xf64>
  func.return %x, %a, %a : memref<4xf64>, memref<4xf64>, memref<4xf64>
}

// CHECK-LABEL: @static_ownership_needs_no_flag
// CHECK: scf.for {{.*}} -> (memref<4xf64>) {
// CHECK-NEXT: scf.if %c -> (memref<4xf64>) {
// CHECK-NEXT: memref.dealloc %old
// CHECK-NOT: i1
// CHECK: func.return %r
func.func @static_ownership_needs_no_flag(%c: i1, %n: index) -> memref<4xf64> {
  %a = memref.alloc() : memref<4xf64>
  %r = scf.for %i = %n to %n step %n iter_args(%old = %a) -> (memref<4xf64>) {
    %next = scf.if %c -> (memref<4xf64>) {
      %new = memref.alloc() : memref<4xf64>
      scf.yield %new : memref<4xf64>
    } else {
      scf.yield %old : memref<4xf64>
    }
    scf.yield %next : memref<4xf64>
  }
  func.return %r : memref<4xf64>
}

// CHECK-LABEL: @fresh_or_borrowed_needs_a_flag
// CHECK: %r, %[[OWNED:.*]] = scf.if %c -> (memref<4xf64>, i1)
// CHECK: memref.load
// CHECK-NEXT: scf.if %[[OWNED]] {
// CHECK-NEXT: memref.dealloc %r
func.func @fresh_or_borrowed_needs_a_flag(%c: i1, %x: memref<4xf64>, %i: index) -> f64 {
  %r = scf.if %c -> (memref<4xf64>) {
    %a = memref.alloc() : memref<4xf64>
    scf.yield %a : memref<4xf64>
  } else {
    scf.yield %x : memref<4xf64>
  }
  %v = memref.load %r[%i] : memref<4xf64>
  func.return %v : f64
}

// CHECK-LABEL: @one_of_two_owners_needs_addresses
// CHECK: memref.extract_aligned_pointer_as_index
// CHECK: arith.cmpi eq
func.func @one_of_two_owners_needs_addresses(%c: i1) -> memref<4xf64> {
  %a = memref.alloc() : memref<4xf64>
  %b = memref.alloc() : memref<4xf64>
  %r = scf.if %c -> (memref<4xf64>) {
    scf.yield %a : memref<4xf64>
  } else {
    scf.yield %b : memref<4xf64>
  }
  "memref.copy"(%a, %b) : (memref<4xf64>, memref<4xf64>) -> ()
  func.return %r : memref<4xf64>
}
