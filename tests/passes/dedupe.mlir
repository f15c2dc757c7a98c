// RUN: qjit-opt %s -p dedupe-frees | filecheck %s

// CHECK-LABEL: @kept_twice
// CHECK-NEXT: memref.alloc
// CHECK-NEXT: tape.keep
// CHECK-NEXT: memory.reshape
// CHECK-NEXT: func.return
func.func @kept_twice(%tape: !tape.tape) {
  %a = memref.alloc() : memref<2x2xf64>
  "tape.keep"(%tape, %a) : (!tape.tape, memref<2x2xf64>) -> ()
  %flat = "memory.reshape"(%a) : (memref<2x2xf64>) -> memref<4xf64>
  "tape.keep"(%tape, %flat) : (!tape.tape, memref<4xf64>) -> ()
  memref.dealloc %a : memref<2x2xf64>
  func.return
}

// CHECK-LABEL: @kept_on_one_path
// CHECK: tape.share
// CHECK: memref.dealloc %r
func.func @kept_on_one_path(%tape: !tape.tape, %c: i1) {
  %r = scf.if %c -> (memref<4xf64>) {
    %a = memref.alloc() : memref<4xf64>
    "tape.keep"(%tape, %a) : (!tape.tape, memref<4xf64>) -> ()
    scf.yield %a : memref<4xf64>
  } else {
    %b = memref.alloc() : memref<4xf64>
    scf.yield %b : memref<4xf64>
  }
  memref.dealloc %r : memref<4xf64>
  func.return
}

// CHECK-LABEL: @kept_and_returned
// CHECK: tape.share
func.func @kept_and_returned(%tape: !tape.tape) -> memref<4xf64> {
  %a = memref.alloc() : memref<4xf64>
  "tape.keep"(%tape, %a) : (!tape.tape, memref<4xf64>) -> ()
  func.return %a : memref<4xf64>
}
