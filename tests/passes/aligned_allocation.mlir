// RUN: not qjit-opt %s -p differentiate 2>&1 | filecheck %s --check-prefix=BEFORE
// RUN: qjit-opt %s -p rewrite-casts | filecheck %s
// RUN: qjit-opt %s -p rewrite-casts,differentiate | filecheck %s --check-prefix=AFTER

// BEFORE: Type analysis finds a value of arith.addi to be both Pointer and Integer
// AFTER: func.func private @square.reverse

func.func @slopes(%x: f64) -> (f64, f64) {
  %one = arith.constant 1.0 : f64
  %y, %backwards = "gradient.vjp"(%x, %one) {callee = @square, wrt = array<i64: 0>, of = array<i64: 0>} : (f64, f64) -> (f64, f64)
  %z, %forwards = "gradient.jvp"(%x, %one) {callee = @square, wrt = array<i64: 0>, of = array<i64: 0>} : (f64, f64) -> (f64, f64)
  func.return %backwards, %forwards : f64, f64
}

// CHECK-LABEL: func.func private @square
// CHECK: %[[UP:.*]] = "memory.offset"(%start, %slack)
// CHECK-NEXT: %[[DOWN:.*]] = "memory.mask"(%[[UP]], %bits)
// CHECK-NEXT: "memory.at"(%[[DOWN]])
func.func private @square(%x: f64) -> f64 {
  %i = arith.constant 0 : index
  %slack = arith.constant 63 : i64
  %bits = arith.constant -64 : i64
  %raw = memref.alloc() : memref<96xi8>
  %start = "memory.address"(%raw) : (memref<96xi8>) -> !llvm.ptr
  %number = "llvm.ptrtoint"(%start) : (!llvm.ptr) -> i64
  %up = arith.addi %number, %slack : i64
  %down = arith.andi %up, %bits : i64
  %aligned = "llvm.inttoptr"(%down) : (i64) -> !llvm.ptr
  %cell = "memory.at"(%aligned) : (!llvm.ptr) -> memref<4xf64>
  memref.store %x, %cell[%i] : memref<4xf64>
  %stored = memref.load %cell[%i] : memref<4xf64>
  memref.dealloc %raw : memref<96xi8>
  %y = arith.mulf %stored, %stored : f64
  func.return %y : f64
}
