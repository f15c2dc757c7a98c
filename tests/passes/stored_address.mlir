// RUN: not qjit-opt %s -p differentiate 2>&1 | filecheck %s --check-prefix=BEFORE
// RUN: qjit-opt %s -p rewrite-casts | filecheck %s
// RUN: qjit-opt %s -p rewrite-casts,differentiate | filecheck %s --check-prefix=AFTER

// BEFORE: Type analysis finds a value of memref.store to be both Integer and Pointer to Float
// AFTER: func.func private @square.reverse

func.func @slopes(%x: f64) -> (f64, f64) {
  %one = arith.constant 1.0 : f64
  %y, %backwards = "gradient.vjp"(%x, %one) {callee = @square, wrt = array<i64: 0>, of = array<i64: 0>} : (f64, f64) -> (f64, f64)
  %z, %forwards = "gradient.jvp"(%x, %one) {callee = @square, wrt = array<i64: 0>, of = array<i64: 0>} : (f64, f64) -> (f64, f64)
  func.return %backwards, %forwards : f64, f64
}

// CHECK-LABEL: func.func private @square
// CHECK: %list = memref.alloc() : memref<1x!llvm.ptr>
// CHECK-NOT: extract_aligned_pointer_as_index
// CHECK: "memory.same"
func.func private @square(%x: f64) -> f64 {
  %i = arith.constant 0 : index
  %cell = memref.alloc() : memref<1xf64>
  %list = memref.alloc() : memref<1xindex>
  %address = "memref.extract_aligned_pointer_as_index"(%cell) : (memref<1xf64>) -> index
  memref.store %address, %list[%i] : memref<1xindex>
  memref.store %x, %cell[%i] : memref<1xf64>
  %stored = memref.load %cell[%i] : memref<1xf64>
  %listed = memref.load %list[%i] : memref<1xindex>
  %is_listed = arith.cmpi eq, %listed, %address : index
  scf.if %is_listed {
    memref.dealloc %cell : memref<1xf64>
  }
  memref.dealloc %list : memref<1xindex>
  %y = arith.mulf %stored, %stored : f64
  func.return %y : f64
}
