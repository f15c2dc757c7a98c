// RUN: qjit-opt %s -p simplify | filecheck %s

// CHECK-LABEL: @never_read
// CHECK-NEXT: func.return
func.func @never_read(%x: f64, %i: index) {
  %a = memref.alloc() : memref<4xf64>
  memref.store %x, %a[%i] : memref<4xf64>
  memref.dealloc %a : memref<4xf64>
  func.return
}

// The store goes through a view; it stays, and it keeps the loads round it apart.
// CHECK-LABEL: @loads
// CHECK: memref.load
// CHECK-NEXT: memref.store
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.dealloc
func.func @loads(%source: memref<4xf64>, %x: f64, %i: index) -> (f64, f64, f64) {
  %a = memref.alloc() : memref<4xf64>
  "memref.copy"(%source, %a) : (memref<4xf64>, memref<4xf64>) -> ()
  %view = "memory.reshape"(%a) : (memref<4xf64>) -> memref<2x2xf64>
  %before = memref.load %a[%i] : memref<4xf64>
  %again = memref.load %a[%i] : memref<4xf64>
  memref.store %x, %view[%i, %i] : memref<2x2xf64>
  %after = memref.load %a[%i] : memref<4xf64>
  memref.dealloc %a : memref<4xf64>
  func.return %before, %again, %after : f64, f64, f64
}

// Whoever pushed the buffer may still read it.
// CHECK-LABEL: @from_the_tape
// CHECK-NEXT: tape.pop
// CHECK-NEXT: memref.store
func.func @from_the_tape(%tape: !tape.tape, %x: f64, %i: index) {
  %a = "tape.pop"(%tape) {slot = 0} : (!tape.tape) -> memref<4xf64>
  memref.store %x, %a[%i] : memref<4xf64>
  func.return
}
